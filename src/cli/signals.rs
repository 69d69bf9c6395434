//! Turning the signals that would kill a run into a flag, so that it can delete its temporary file.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::{consts, flag};

pub fn interruption_flag() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [consts::SIGINT, consts::SIGTERM] {
        flag::register(signal, Arc::clone(&interrupted))?;
    }
    // Handled, a limit on file size fails the write like a full disk; by default it would kill us.
    #[cfg(unix)]
    flag::register(consts::SIGXFSZ, Arc::default())?;
    Ok(interrupted)
}

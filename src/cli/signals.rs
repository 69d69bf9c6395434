//! Ctrl-C and SIGTERM end every command with one status: at once, or when the job has cleaned up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use signal_hook::{consts, flag};

use super::exit;
use crate::error::{Context, Result};

const STOPPING: [i32; 2] = [consts::SIGINT, consts::SIGTERM];

static EXITS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn handle() -> Result<()> {
    for signal in STOPPING {
        flag::register_conditional_shutdown(signal, exit::INTERRUPTED.into(), Arc::clone(&EXITS_AT_ONCE))
            .and_then(|_| flag::register(signal, Arc::clone(&HAS_COME)))
            .context("cannot handle Ctrl-C")?;
    }
    // Handled, a limit on file size fails the write like a full disk; by default it would kill us.
    #[cfg(unix)]
    flag::register(consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

/// For a job that has temporary files to delete, and asks [`has_come`] often.
pub fn defer() {
    EXITS_AT_ONCE.store(false, Relaxed);
}

/// The same for a job that can hang in someone else's kernel, so that a second signal still ends it.
pub fn defer_the_first() -> Result<()> {
    STOPPING.into_iter().try_for_each(|signal| flag::register(signal, Arc::clone(&EXITS_AT_ONCE)).map(drop))?;
    defer();
    Ok(())
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}

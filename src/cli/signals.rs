//! Ctrl-C and SIGTERM end every command with one status: at once, or when the job has cleaned up. Signals
//! that stand for a failed read or write become errors.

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
    #[cfg(unix)]
    handle_shrunken_files()?;
    Ok(())
}

/// Reading a mapped file past its new end raises SIGBUS. signal-hook cannot serve here: it would first run the standard
/// library's handler, which restores the default action, and a second thread's fault would then kill us.
#[cfg(unix)]
#[expect(unsafe_code, reason = "no safe interface gives a handler the address of a fault")]
fn handle_shrunken_files() -> std::io::Result<()> {
    extern "C" fn on_fault(signal: libc::c_int, fault: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the system passes a valid `siginfo_t` to a handler that has SA_SIGINFO.
        let address = unsafe { (*fault).si_addr() }.addr();
        crate::model::mapping::explain_fault(address, |message| {
            for part in ["error: ", message, "\n"] {
                // SAFETY: the pointer and the length are a string's, and a handler may call `write`.
                unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
            }
            signal_hook::low_level::exit(exit::COULD_NOT_RUN.into());
        });
        // The fault is not in a model.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }

    // SAFETY: zeros are a valid `sigaction`, and the handler calls only what a handler may.
    let status = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut())
    };
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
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

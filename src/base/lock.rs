//! Locking a mutex.

use std::sync::{Mutex, MutexGuard};

/// Nothing in qtool panics while it holds one, so none is ever poisoned.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics with the lock")
}

//! The hidden folder in which files are written before they take their names.
//!
//! Its writer holds a lock on a file in it. So a folder whose lock is free was left by a run that was killed, one whose lock is
//! held belongs to a live run, and one with no lock holds finished files that could not be renamed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

const SUFFIX: &str = ".qtool-tmp";
const LOCK: &str = ".qtool-lock";

pub struct Staging {
    pub path: PathBuf,
    lock: Option<File>,
}

impl Staging {
    /// In `folder`, and named after the file `name`. None if another run has one for that name: both would report success.
    pub fn new(folder: &Path, name: &std::ffi::OsStr) -> io::Result<Option<Self>> {
        // The hash tells apart long names, which have to be cut.
        let (shown, hash) = (name.to_string_lossy(), xxh3_64(name.as_encoded_bytes()));
        let prefix = format!(".{}.{hash:016x}.", &shown[..shown.floor_char_boundary(128)]);
        let staging = Self::locked(folder, &prefix)?;
        let is_a_rival = |path: &PathBuf| {
            path.file_name().is_some_and(|name| {
                Some(name) != staging.path.file_name() && name.to_string_lossy().starts_with(&prefix)
            })
        };
        Ok((!sweep(folder).iter().any(is_a_rival)).then_some(staging))
    }

    /// Another run may take it for a leftover in the moment before it is locked, and then it is made again.
    fn locked(folder: &Path, prefix: &str) -> io::Result<Self> {
        loop {
            let path = tempfile::Builder::new().prefix(prefix).suffix(SUFFIX).tempdir_in(folder)?.keep();
            let mut staging = Self { path, lock: None };
            match File::create_new(staging.path.join(LOCK)) {
                // Where locks are not supported, no other run can take this one and delete the folder either.
                Ok(lock) => drop(staging.lock.insert(lock).lock()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            if staging.path.join(LOCK).exists() {
                return Ok(staging);
            }
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Unlinked while it is held, so that no sweep finds it free beside a file that is kept.
        let _ = fs::remove_file(self.path.join(LOCK));
        self.lock = None;
        let _ = fs::remove_dir(&self.path);
    }
}

/// Removes what killed runs left, and returns what live ones have. Releases before 0.5 wrote a lone file that was its own lock.
pub fn sweep(folder: &Path) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().into_encoded_bytes(), entry.path());
        let is_ours = name.starts_with(b".") && name.ends_with(SUFFIX.as_bytes());
        let Some(kind) = entry.file_type().ok().filter(|kind| is_ours && (kind.is_dir() || kind.is_file())) else {
            continue;
        };
        let Ok(lock) = File::open(if kind.is_dir() { path.join(LOCK) } else { path.clone() }) else {
            let _ = fs::remove_dir(&path);
            continue;
        };
        // A shared lock, so that two sweeps do not take each other for writers.
        match lock.try_lock_shared() {
            Ok(()) if kind.is_file() => drop(fs::remove_file(&path)),
            Ok(()) if path.join(LOCK).exists() => drop(fs::remove_dir_all(&path)),
            Err(TryLockError::WouldBlock) => live.push(path),
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
    }
    live
}

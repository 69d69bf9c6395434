//! The hidden folder in which files are written before they take their names.
//!
//! Its writer holds a lock on a file in it. So a folder whose lock is free was left by a run that was killed, one whose lock is
//! held belongs to a live run, and one with no lock holds finished files that could not be renamed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

const SUFFIX: &str = ".qtool-tmp";
const LOCK: &str = ".qtool-lock";
/// Holds a hash of each name that the run will write.
const NAMES: &str = ".qtool-names";

pub struct Staging {
    pub path: PathBuf,
    lock: Option<File>,
}

impl Staging {
    /// In `folder`, for files of these names. Also returns the place of one that another run is writing, if there is one: both
    /// runs would report success. Each lists its names before it looks for others, so at least one sees the other.
    pub fn new(folder: &Path, names: &[&OsStr]) -> io::Result<(Self, Option<usize>)> {
        let shown = names[0].to_string_lossy();
        let staging = Self::locked(folder, &format!(".{}.", &shown[..shown.floor_char_boundary(128)]))?;
        let hashes = Vec::from_iter(names.iter().map(|name| xxh3_64(name.as_encoded_bytes()).to_le_bytes()));
        fs::write(staging.path.join(NAMES), hashes.as_flattened())?;
        let rivals = sweep(folder).into_iter().filter(|path| *path != staging.path);
        let lists = Vec::from_iter(rivals.filter_map(|path| fs::read(path.join(NAMES)).ok()));
        let taken = HashSet::<_>::from_iter(lists.iter().flat_map(|list| list.as_chunks().0));
        let first_taken = hashes.iter().position(|hash| taken.contains(hash));
        Ok((staging, first_taken))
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
        let _ = fs::remove_file(self.path.join(NAMES));
        // Unlinked while it is held, so that no sweep finds it free beside a file that is kept.
        let _ = fs::remove_file(self.path.join(LOCK));
        self.lock = None;
        let _ = fs::remove_dir(&self.path);
    }
}

/// Removes what killed runs left, and returns what live ones have.
pub fn sweep(folder: &Path) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().into_encoded_bytes(), entry.path());
        let is_ours = name.starts_with(b".") && name.ends_with(SUFFIX.as_bytes());
        if !is_ours || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let Ok(lock) = File::open(path.join(LOCK)) else {
            let _ = fs::remove_dir(&path);
            continue;
        };
        // A shared lock, so that two sweeps do not take each other for writers.
        match lock.try_lock_shared() {
            Ok(()) if path.join(LOCK).exists() => drop(fs::remove_dir_all(&path)),
            Err(TryLockError::WouldBlock) => live.push(path),
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
    }
    live
}

//! Files that are being written.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tempfile::TempPath;

use super::error::OutputError;
use super::staging::Staging;
use super::target::{Target, folder_of};
use crate::handle::Handle;
use crate::lock::locked;

/// Files that are written together, such as a model's shards. Those of one folder share a lock.
#[derive(Default)]
pub struct Batch {
    by_folder: Mutex<HashMap<PathBuf, Arc<Staging>>>,
}

/// A target's contents so far. Dropping it deletes them.
pub struct PendingFile {
    target: Target,
    destination: PathBuf,
    is_synced: AtomicBool,
    /// These three are dropped in this order.
    handle: Handle,
    temporary: TempPath,
    staging: Arc<Staging>,
}

impl Batch {
    /// Starts a file of `bytes` zeros, and makes its folder if need be.
    pub fn create(&self, target: &Target, bytes: u64) -> Result<PendingFile, OutputError> {
        let destination = target.destination();
        let staging = self.staging(&destination).map_err(|cause| target.failure(cause))?;
        let staging = staging.ok_or_else(|| OutputError::Busy(target.path().into()))?;
        let create = || {
            let path = staging.path.join(destination.file_name().unwrap_or_default());
            let (file, temporary) = (File::create_new(&path)?, TempPath::try_from_path(path)?);
            file.set_len(bytes)?;
            Ok((Handle::open(&temporary, true)?, temporary))
        };
        let (handle, temporary) = create().map_err(|cause| target.failure(cause))?;
        Ok(PendingFile { target: target.clone(), destination, is_synced: false.into(), handle, temporary, staging })
    }

    fn staging(&self, destination: &Path) -> io::Result<Option<Arc<Staging>>> {
        let (folder, mut by_folder) = (folder_of(destination), locked(&self.by_folder));
        // A file that exists is known by its full path, and a new one as it was typed.
        let folder = fs::create_dir_all(folder).and_then(|()| folder.canonicalize())?;
        if !by_folder.contains_key(&folder) {
            let staging = Staging::new(&folder, destination.file_name().unwrap_or_default())?;
            by_folder.extend(staging.map(|staging| (folder.clone(), Arc::new(staging))));
        }
        Ok(by_folder.get(&folder).cloned())
    }
}

impl Target {
    /// Starts a file of `bytes` zeros.
    pub fn create(&self, bytes: u64) -> Result<PendingFile, OutputError> {
        self.check_room(bytes)?;
        Batch::default().create(self, bytes)
    }

    /// Writes a small file whole.
    pub fn write(&self, contents: &[u8]) -> Result<(), OutputError> {
        let pending = self.create(contents.len() as u64)?;
        pending.write_at(0, contents)?;
        pending.finish()
    }
}

impl PendingFile {
    /// Any thread may call this.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), OutputError> {
        self.handle.write_all_at(bytes, offset).map_err(|cause| self.target.failure(cause))?;
        self.is_synced.store(false, Relaxed);
        Ok(())
    }

    pub fn sync(&self) -> Result<(), OutputError> {
        if self.is_synced.swap(true, Relaxed) {
            return Ok(());
        }
        self.handle.sync().map_err(|cause| self.target.failure(cause))
    }

    /// Makes the contents durable and gives them their name. If that name is refused, they are kept where they are.
    pub fn finish(self) -> Result<(), OutputError> {
        self.sync()?;
        let Self { target, destination, handle, mut temporary, staging, .. } = self;
        drop(handle);
        if let Some(replaced) = destination.metadata().ok().filter(fs::Metadata::is_file) {
            // Some file systems have no permissions to keep.
            let _ = fs::set_permissions(&temporary, replaced.permissions());
        }
        temporary.disable_cleanup(true);
        let kept = temporary.to_path_buf();
        let renamed = match target.replaces() {
            true => temporary.persist(&destination),
            // Some file systems have neither an exclusive rename nor hard links.
            false => temporary.persist_noclobber(&destination).or_else(|failed| match destination.symlink_metadata() {
                Ok(_) => Err(failed),
                Err(_) => failed.path.persist(&destination),
            }),
        };
        renamed.map_err(|failed| OutputError::Kept { path: target.path().into(), kept, cause: failed.error })?;
        // This makes the new name durable too, on the systems that can sync a folder.
        let _ = File::open(folder_of(&staging.path)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Renames nothing until all are durable, and goes on past a name that is refused, so that no finished file is deleted.
///
/// The first goes last: until then, the new shards of a model show that they do not belong with its old first one, whoever wrote that.
pub fn finish_all(files: Vec<PendingFile>) -> Result<(), OutputError> {
    files.iter().try_for_each(PendingFile::sync)?;
    Vec::from_iter(files.into_iter().rev().map(PendingFile::finish)).into_iter().rev().collect()
}

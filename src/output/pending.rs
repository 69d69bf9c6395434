//! Files that are being written.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::error::OutputError;
use super::staging::Staging;
use super::target::{Inputs, Target, folder_of};
use crate::base::handle::Handle;

/// For another program to close a file that is to be replaced.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

/// Files that are written together, such as a model's shards. Those of one folder share a lock.
pub struct Batch {
    /// For each target's path, where it leads and where it is written first.
    places: HashMap<PathBuf, (PathBuf, Arc<Staging>)>,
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
    /// Makes the targets' folders if need be, and keeps other runs from writing them.
    pub fn new<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Result<Self, OutputError> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for target in targets {
            let destination = target.destination();
            let folder = folder_of(&destination);
            // A file that exists is known by its full path, and a new one as it was typed.
            let folder = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
            by_folder.entry(folder.map_err(|cause| target.failure(cause))?).or_default().push((target, destination));
        }
        let mut places = HashMap::new();
        for (folder, files) in by_folder {
            let names =
                Vec::from_iter(files.iter().map(|(_, destination)| destination.file_name().unwrap_or_default()));
            let (staging, taken) = Staging::new(&folder, &names).map_err(|cause| files[0].0.failure(cause))?;
            if let Some(taken) = taken {
                return Err(OutputError::Busy(files[taken].0.path().into()));
            }
            let staging = Arc::new(staging);
            for (target, destination) in files {
                places.insert(target.path().to_owned(), (destination, Arc::clone(&staging)));
            }
        }
        Ok(Self { places })
    }

    /// Starts one of its targets as `bytes` zeros.
    pub fn create(&self, target: &Target, bytes: u64) -> Result<PendingFile, OutputError> {
        let (destination, staging) = self.places[target.path()].clone();
        let create = || {
            let path = staging.path.join(destination.file_name().unwrap_or_default());
            let (file, temporary) = (File::create_new(&path)?, TempPath::try_from_path(path)?);
            file.set_len(bytes)?;
            Ok((Handle::open(&temporary, true)?, temporary))
        };
        let (handle, temporary) = create().map_err(|cause| target.failure(cause))?;
        Ok(PendingFile { target: target.clone(), destination, is_synced: false.into(), handle, temporary, staging })
    }
}

impl Target {
    /// Starts a file of `bytes` zeros.
    pub fn create(&self, bytes: u64) -> Result<PendingFile, OutputError> {
        self.check_room(bytes)?;
        Batch::new([self])?.create(self, bytes)
    }

    /// Writes a report, if one was asked for.
    pub fn write_report(
        path: Option<&Path>,
        inputs: &Inputs,
        contents: impl FnOnce() -> crate::error::Result<Vec<u8>>,
    ) -> crate::error::Result<()> {
        let Some(path) = path else { return Ok(()) };
        Ok(Self::for_report(path, inputs)?.write(&contents()?)?)
    }

    /// Writes a small file whole.
    pub fn write(&self, contents: &[u8]) -> Result<(), OutputError> {
        let pending = self.create(contents.len() as u64)?;
        pending.write_at(0, contents)?;
        pending.finish()
    }
}

impl PendingFile {
    /// Where the contents are until it is finished.
    pub fn temporary_path(&self) -> &Path {
        &self.temporary
    }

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
            true => replace(&kept, &destination),
            // Some file systems have neither an exclusive rename nor hard links.
            false => temporary.persist_noclobber(&destination).or_else(|failed| match destination.symlink_metadata() {
                Ok(_) => Err(failed.error),
                Err(_) => replace(&kept, &destination),
            }),
        };
        renamed.map_err(|cause| OutputError::Kept { path: target.path().into(), kept, cause })?;
        // This makes the new name durable too, on the systems that can sync a folder.
        let _ = File::open(folder_of(&staging.path)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Windows refuses while some programs have either file open, as a virus scanner does for a moment. The standard library's
/// rename gets past those that allow it, and tempfile's does not.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    const SHARING_VIOLATION: i32 = 32;
    let is_in_use = |error: &io::Error| {
        error.kind() == io::ErrorKind::PermissionDenied || error.raw_os_error() == Some(SHARING_VIOLATION)
    };
    let started = Instant::now();
    loop {
        match fs::rename(from, to) {
            Err(error) if cfg!(windows) && is_in_use(&error) && started.elapsed() < TIME_TO_CLOSE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

/// Renames nothing until all are durable, and goes on past a name that is refused, so that no finished file is deleted.
///
/// The first goes last: until then, the new shards of a model show that they do not belong with its old first one, whoever wrote that.
pub fn finish_all(files: Vec<PendingFile>) -> Result<(), OutputError> {
    files.iter().try_for_each(PendingFile::sync)?;
    Vec::from_iter(files.into_iter().rev().map(PendingFile::finish)).into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_of_a_live_batch_can_be_started_by_another() {
        let folder = tempfile::tempdir().unwrap();
        let target = |name| Target::new(&folder.path().join(name), &Inputs::default(), true).unwrap();
        let first = Batch::new(&["a", "b"].map(target)).unwrap();
        assert!(matches!(Batch::new(&["c", "b"].map(target)), Err(OutputError::Busy(path)) if path.ends_with("b")));
        target("c").write(b"c").unwrap();
        drop(first);
        target("b").write(b"b").unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

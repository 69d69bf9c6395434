//! Files that share a bounded number of handles, so that a model may have more shards than a process may have open files.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;
use sync_file::{RandomAccessFile, ReadAt, WriteAt};

use crate::base::lock::locked;

/// Half of macOS's default limit.
const MOST_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// By id.
static OPEN: LazyLock<Mutex<LruCache<u64, Arc<RandomAccessFile>>>> = LazyLock::new(|| LruCache::new(MOST_OPEN).into());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A file that is opened again if it has had to make way for others.
#[derive(Debug)]
pub struct Handle {
    id: u64,
    path: PathBuf,
    writes: bool,
}

impl Handle {
    pub fn open(path: &Path, writes: bool) -> io::Result<Self> {
        let handle = Self { id: NEXT_ID.fetch_add(1, Relaxed), path: std::path::absolute(path)?, writes };
        handle.file()?;
        Ok(handle)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> io::Result<Arc<RandomAccessFile>> {
        let open = || File::options().read(true).write(self.writes).open(&self.path).map(|file| Arc::new(file.into()));
        locked(&OPEN).try_get_or_insert(self.id, open).cloned()
    }

    /// Until it is next used.
    pub fn close(&self) {
        locked(&OPEN).pop(&self.id);
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file()?.read_exact_at(buffer, offset)
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file()?.write_all_at(bytes, offset)
    }

    /// Makes what was written durable. Some network and FUSE file systems cannot, and that is no reason to lose the file.
    pub fn sync(&self) -> io::Result<()> {
        match self.file()?.sync_all() {
            Err(error) if matches!(error.kind(), io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput) => Ok(()),
            // ENOTSUP, which std does not classify on macOS.
            Err(error) if cfg!(target_vendor = "apple") && error.raw_os_error() == Some(45) => Ok(()),
            result => result,
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

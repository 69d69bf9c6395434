//! Files that share a bounded number of handles, so that a model may have more shards than a process may have open files.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::lock::locked;

/// Half of macOS's default limit.
const MOST_OPEN: usize = 128;

/// By id, the oldest first.
static OPEN: Mutex<VecDeque<(u64, Arc<File>)>> = Mutex::new(VecDeque::new());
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

    pub fn file(&self) -> io::Result<Arc<File>> {
        let mut open = locked(&OPEN);
        if let Some((_, file)) = open.iter().rfind(|(id, _)| *id == self.id) {
            return Ok(Arc::clone(file));
        }
        if open.len() == MOST_OPEN {
            open.pop_front();
        }
        let file = Arc::new(File::options().read(true).write(self.writes).open(&self.path)?);
        open.push_back((self.id, Arc::clone(&file)));
        Ok(file)
    }

    #[cfg(unix)]
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&*self.file()?, buffer, offset)
    }

    #[cfg(unix)]
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&*self.file()?, bytes, offset)
    }

    #[cfg(windows)]
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (file, mut done) = (self.file()?, 0);
        while done < buffer.len() {
            match std::os::windows::fs::FileExt::seek_read(&*file, &mut buffer[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    #[cfg(windows)]
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (file, mut done) = (self.file()?, 0);
        while done < bytes.len() {
            match std::os::windows::fs::FileExt::seek_write(&*file, &bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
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
        locked(&OPEN).retain(|(id, _)| *id != self.id);
    }
}

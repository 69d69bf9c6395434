//! The files that tensors are read from. Every read names its offset, so threads share a file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use file_id::{FileId, get_file_id};

use super::error::{ModelError, Problem};
use super::mapping::Mapping;
use super::read_at::{ReadAt, Sequential};
use super::remote::{RemoteFile, is_remote};
use super::sniff;
use crate::base::handle::Handle;

#[derive(Debug)]
pub struct InputFile {
    pub path: PathBuf,
    /// Which of its model's files it is.
    pub index: usize,
    contents: Box<dyn ReadAt>,
    may_be_mapped: bool,
}

impl InputFile {
    pub fn open(path: &Path, index: usize) -> Result<Arc<Self>, ModelError> {
        let contents: Box<dyn ReadAt> = match is_remote(path) {
            true => Box::new(RemoteFile::open(path).map_err(|error| ModelError::new(path, error.into()))?),
            false => Box::new(LocalFile::open(path).map_err(|problem| ModelError::new(path, problem))?),
        };
        Ok(Arc::new(Self { path: path.to_owned(), index, contents, may_be_mapped: true }))
    }

    /// A file that this process is still writing to.
    pub fn open_unfinished(path: &Path) -> Result<Arc<Self>, ModelError> {
        let contents = Box::new(LocalFile::open(path).map_err(|problem| ModelError::new(path, problem))?);
        Ok(Arc::new(Self { path: path.to_owned(), index: 0, contents, may_be_mapped: false }))
    }

    #[cfg(test)]
    pub fn in_memory(contents: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { path: PathBuf::new(), index: 0, contents: Box::new(contents), may_be_mapped: false })
    }

    pub fn bytes(&self) -> u64 {
        self.contents.bytes()
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        let result = self.contents.read_exact_at(buffer, offset);
        result.map_err(|error| ModelError::new(&self.path, Problem::of_read(error)))
    }

    /// None if it is not a file that can be mapped.
    pub fn map(&self, offset: u64, bytes: usize) -> Result<Option<Mapping>, ModelError> {
        match self.contents.handle() {
            Some(handle) if self.may_be_mapped => {
                self.check_unchanged()?;
                let fault_message = ModelError::new(&self.path, Problem::Changed).to_string();
                let mapping = Mapping::new(handle, offset, bytes, fault_message);
                mapping.map(Some).map_err(|error| ModelError::new(&self.path, error.into()))
            }
            _ => Ok(None),
        }
    }

    pub fn close(&self) {
        self.contents.handle().inspect(|handle| handle.close());
    }

    pub fn prefetch(&self, offset: u64, bytes: u64) {
        self.contents.prefetch(offset, bytes);
    }

    /// Enough of the first bytes to tell what kind of file it is.
    pub fn start(&self) -> Result<Vec<u8>, ModelError> {
        let mut start = vec![0; self.bytes().min(sniff::START_BYTES as u64) as usize];
        self.read(0, &mut start).map(|()| start)
    }

    /// Reads it from the start, through a buffer.
    pub fn sequential(&self) -> Sequential<'_> {
        Sequential::new(&*self.contents)
    }

    pub fn check_unchanged(&self) -> Result<(), ModelError> {
        self.refuse_if(self.contents.has_changed())
    }

    pub fn check_not_replaced(&self) -> Result<(), ModelError> {
        self.refuse_if(self.contents.is_replaced())
    }

    fn refuse_if(&self, has_changed: io::Result<bool>) -> Result<(), ModelError> {
        match has_changed {
            Ok(false) => Ok(()),
            Ok(true) => Err(ModelError::new(&self.path, Problem::Changed)),
            Err(error) => Err(ModelError::new(&self.path, error.into())),
        }
    }
}

/// So that the tensors of a model that is opened twice are equal.
impl PartialEq for InputFile {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.index) == (&other.path, other.index)
    }
}

#[cfg(test)]
impl ReadAt for Vec<u8> {
    fn bytes(&self) -> u64 {
        self.len() as u64
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

#[derive(Debug)]
struct LocalFile {
    handle: Handle,
    bytes: u64,
    modified: Option<SystemTime>,
    id: FileId,
}

impl LocalFile {
    fn open(path: &Path) -> Result<Self, Problem> {
        // Checked before opening, which would wait for ever on a named pipe.
        if !path.metadata()?.is_file() {
            return Err(Problem::NotAFile(if path.is_dir() { "a folder" } else { "a pipe or a device" }));
        }
        // Taken first, so that a file which is replaced in between counts as replaced.
        let id = get_file_id(path)?;
        let handle = Handle::open(path, false)?;
        let status = handle.file()?.metadata()?;
        Ok(Self { handle, bytes: status.len(), modified: status.modified().ok(), id })
    }
}

impl ReadAt for LocalFile {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.handle.read_exact_at(buffer, offset)
    }

    fn handle(&self) -> Option<&Handle> {
        Some(&self.handle)
    }

    /// Other systems are left to their own read-ahead.
    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, bytes: u64) {
        if let Some((bytes, file)) = std::num::NonZeroU64::new(bytes).zip(self.handle.file().ok()) {
            // It is only a hint, so a failure does not matter.
            let _ = rustix::fs::fadvise(&*file, offset, Some(bytes), rustix::fs::Advice::WillNeed);
        }
    }

    fn has_changed(&self) -> io::Result<bool> {
        let status = self.handle.file()?.metadata()?;
        Ok((status.len(), status.modified().ok()) != (self.bytes, self.modified))
    }

    fn is_replaced(&self) -> io::Result<bool> {
        Ok(get_file_id(self.handle.path())? != self.id)
    }
}

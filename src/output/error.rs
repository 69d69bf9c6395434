//! Why a file cannot be written.

use std::io;
use std::path::PathBuf;

use crate::base::text;
use crate::error::{Error, ErrorKind, Remedy};

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("{} already exists", .0.display())]
    Exists(PathBuf),
    #[error("{} is the input; choose another output", .0.display())]
    IsInput(PathBuf),
    #[error("{} is a model, and a report would replace it; name the report's own file", .0.display())]
    IsModel(PathBuf),
    #[error("{} is not a report as qtool wrote it, and would be lost; remove it, or name another file", .0.display())]
    NotAReport(PathBuf),
    #[error("{} is a file of a download cache, which knows it by its hash; write a copy somewhere else", .0.display())]
    InCache(PathBuf),
    #[error("{} is not a regular file; name a file to write", .0.display())]
    NotAFile(PathBuf),
    #[error("{} is a stream that qtool prints to, and writing it would replace what it holds; name a file", .0.display())]
    IsStream(PathBuf),
    #[error("{} is a link to a file that does not exist; remove it, or name that file", .0.display())]
    DanglingLink(PathBuf),
    #[error("{} is named for two reports", .0.display())]
    TwoReports(PathBuf),
    #[error("another run is writing {}; wait for it, or choose another output", .0.display())]
    Busy(PathBuf),
    #[error("not enough space for {}: it needs {} and the disk has {} free",
        path.display(), text::size(*needed), text::size(*free))]
    NoSpace { path: PathBuf, needed: u64, free: u64 },
    #[error("cannot write {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is finished, but cannot take that name: {cause}; it is kept as {}", path.display(), kept.display())]
    Kept { path: PathBuf, kept: PathBuf, cause: io::Error },
}

impl From<OutputError> for Error {
    fn from(error: OutputError) -> Self {
        match error {
            OutputError::Exists(_) => Self::new(ErrorKind::Invalid, error).with_remedy(Remedy::ReplaceOutput),
            OutputError::IsInput(_)
            | OutputError::IsModel(_)
            | OutputError::NotAReport(_)
            | OutputError::InCache(_)
            | OutputError::NotAFile(_)
            | OutputError::IsStream(_)
            | OutputError::DanglingLink(_)
            | OutputError::TwoReports(_) => Self::new(ErrorKind::Invalid, error),
            OutputError::Busy(_) | OutputError::NoSpace { .. } | OutputError::Io { .. } | OutputError::Kept { .. } => {
                Self::new(ErrorKind::Io, error)
            }
        }
    }
}

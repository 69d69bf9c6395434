//! Why a model cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind};

/// A model file that cannot be read. The message names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", crate::base::text::printable_path(path))]
pub struct ModelError {
    path: PathBuf,
    problem: Problem,
}

impl ModelError {
    pub(super) fn new(path: &Path, problem: Problem) -> Self {
        Self { path: path.to_owned(), problem }
    }

    pub(super) fn other(path: &Path, fault: impl Into<String>) -> Self {
        Self::new(path, Problem::Other(fault.into()))
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        match self.problem {
            Problem::Io(_) | Problem::Changed => ErrorKind::Io,
            Problem::NotGguf(_) | Problem::BigEndian | Problem::IkType { .. } | Problem::Version(_) => {
                ErrorKind::Unsupported
            }
            Problem::NotAFile(_) | Problem::OutOfRange => ErrorKind::Invalid,
            Problem::HeaderCut { .. }
            | Problem::DataCut { .. }
            | Problem::Damaged { .. }
            | Problem::Tensor { .. }
            | Problem::Other(_) => ErrorKind::Damaged,
        }
    }

    /// Whether part of the model is not there, as against being there and not understood.
    pub(crate) fn is_incomplete(&self) -> bool {
        !matches!(self.problem, Problem::Tensor { .. } | Problem::IkType { .. })
    }

    /// Whether all that is wrong is that a tensor has one of ik_llama.cpp's types.
    pub(crate) fn is_of_ik_type(&self) -> bool {
        matches!(self.problem, Problem::IkType { .. })
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        Self::new(error.kind(), error)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("not a GGUF or safetensors file: it is {0}")]
    NotGguf(&'static str),
    #[error("this is a big-endian GGUF, which qtool does not read; convert it with gguf-convert-endian")]
    BigEndian,
    #[error("GGUF version {0} is not supported; qtool reads versions 2 and 3")]
    Version(u32),
    #[error("the file ends at byte {size}, inside {place}; it is cut short or damaged, so download it again")]
    HeaderCut { size: u64, place: String },
    #[error("the file is cut short: its tensors need {expected} bytes and it has {actual}; download it again")]
    DataCut { expected: u64, actual: u64 },
    #[error("the header is damaged: {place} {fault}")]
    Damaged { place: String, fault: String },
    #[error("tensor {name} {fault}")]
    Tensor { name: String, fault: String },
    #[error("tensor {name} is {kind}, a type of ik_llama.cpp, which qtool cannot decode")]
    IkType { name: String, kind: &'static str },
    #[error("{0}")]
    Other(String),
    #[error("the file changed while it was being read; run again when nothing is writing to it")]
    Changed,
    #[error("it is {0}")]
    NotAFile(&'static str),
    #[error("read outside the model's tensors")]
    OutOfRange,
}

impl Problem {
    /// For a read that was within the file when it was opened.
    pub fn of_read(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Changed } else { Self::Io(error) }
    }
}

//! A model as metadata and tensors.
//!
//! ```
//! let model = qtool::model::Model::open("testdata/tiny-F16.gguf")?;
//! assert_eq!(model.metadata().text("general.architecture"), Some("llama"));
//!
//! let tensor = model.tensor("blk.0.attn_q.weight").expect("every Llama has one");
//! let mut row = vec![0; tensor.row_length() as usize * tensor.format().block_bytes()];
//! model.read(tensor, 0, &mut row)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
pub(crate) mod gguf;
mod metadata;
pub(crate) mod positional;
pub(crate) mod role;
mod sniff;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use error::ModelError;
use error::Problem;
pub use metadata::{Array, Metadata, Value};

use crate::format::Format;
use crate::text::printable;

/// An open model file. Tensor data stays on disk until it is read.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    file: File,
    stamp: Stamp,
    metadata: Metadata,
    tensors: Vec<Tensor>,
}

/// A tensor's description. It lies wholly inside its file, in whole blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) name: Vec<u8>,
    pub(crate) shape: Vec<u64>,
    pub(crate) format: &'static Format,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

/// What tells that a file was written to.
#[derive(Debug, PartialEq)]
struct Stamp {
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|status| Self { bytes: status.len(), modified: status.modified().ok() })
    }
}

impl Model {
    /// Opens a GGUF file and checks its tensor table.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        Self::open_gguf(path).map_err(|problem| ModelError::new(path, problem))
    }

    fn open_gguf(path: &Path) -> Result<Self, Problem> {
        // Checked before opening, which would wait for ever on a named pipe.
        if !path.metadata()?.is_file() {
            return Err(Problem::NotGguf(if path.is_dir() { "a folder" } else { "a pipe or a device" }));
        }
        let file = File::open(path)?;
        let stamp = Stamp::of(&file)?;
        let header = gguf::Header::read(&file)?;
        let tensors = gguf::resolve_tensors(&header, stamp.bytes)?;
        Ok(Self { path: path.to_owned(), file, stamp, metadata: header.metadata, tensors })
    }

    /// The path that it was opened from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The keys and values, in file order.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The tensors, in file order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name.as_bytes())
    }

    /// Fills `buffer` with a tensor's stored bytes from `start` on. Any thread may call this.
    pub fn read(&self, tensor: &Tensor, start: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        let result = match start.checked_add(buffer.len() as u64) {
            Some(end) if end <= tensor.bytes => positional::read_exact_at(&self.file, buffer, tensor.offset + start),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "read past the end of a tensor")),
        };
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ModelError::new(&self.path, Problem::Changed),
            _ => ModelError::new(&self.path, error.into()),
        })
    }

    /// Asks the system to start reading these bytes of a tensor in the background.
    pub(crate) fn prefetch(&self, tensor: &Tensor, start: u64, bytes: u64) {
        positional::prefetch(&self.file, tensor.offset + start, bytes);
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.stamp.bytes
    }

    /// Fails if the file was written to since it was opened: what was read may be a mixture.
    pub(crate) fn check_unchanged(&self) -> Result<(), ModelError> {
        match Stamp::of(&self.file) {
            Ok(stamp) if stamp == self.stamp => Ok(()),
            Ok(_) => Err(ModelError::new(&self.path, Problem::Changed)),
            Err(error) => Err(ModelError::new(&self.path, error.into())),
        }
    }
}

impl Tensor {
    /// The name, fit to print: control characters and bytes that are not UTF-8 are escaped.
    pub fn name(&self) -> String {
        printable(&self.name)
    }

    /// The dimensions, row length first.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// How its weights are stored.
    pub fn format(&self) -> &'static Format {
        self.format
    }

    /// The size of its stored data.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of weights in a row.
    pub fn row_length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of weights.
    pub fn weights(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The shape without trailing dimensions of 1, as ggml counts it.
    pub(crate) fn trimmed_shape(&self) -> &[u64] {
        let rank = self.shape.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
        self.shape.get(..rank).unwrap_or(&[1])
    }
}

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
pub(crate) mod shards;
mod sniff;
mod survey;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use error::ModelError;
use error::Problem;
pub use metadata::{Array, Metadata, Value};
pub(crate) use survey::{Entry, Survey};

use crate::format::Format;
use crate::text::printable;

/// An open model, of one file or several. Tensor data stays on disk until it is read.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    shards: Vec<Shard>,
    metadata: Metadata,
    tensors: Vec<Tensor>,
}

#[derive(Debug)]
struct Shard {
    path: PathBuf,
    file: File,
    stamp: Stamp,
}

/// A tensor's description. It lies wholly inside its file, in whole blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) name: Vec<u8>,
    pub(crate) shape: Vec<u64>,
    pub(crate) format: &'static Format,
    pub(crate) shard: usize,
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
    /// Opens a GGUF file, or all the shards that it is one of, and checks the tensor tables.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let Survey { model, problems, .. } = Survey::of(path.as_ref())?;
        problems.into_iter().next().map_or(Ok(model), Err)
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
        let shard = self.shards.get(tensor.shard);
        let result = match (shard, start.checked_add(buffer.len() as u64)) {
            (Some(shard), Some(end)) if end <= tensor.bytes => {
                positional::read_exact_at(&shard.file, buffer, tensor.offset + start)
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "read outside the model's tensors")),
        };
        let path = shard.map_or(&self.path, |shard| &shard.path);
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ModelError::new(path, Problem::Changed),
            _ => ModelError::new(path, error.into()),
        })
    }

    /// Asks the system to start reading these bytes of a tensor in the background.
    pub(crate) fn prefetch(&self, tensor: &Tensor, start: u64, bytes: u64) {
        positional::prefetch(&self.shards[tensor.shard].file, tensor.offset + start, bytes);
    }

    /// Whether the embedding serves as the output matrix too.
    pub(crate) fn is_tied(&self) -> bool {
        self.tensor("output.weight").is_none()
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().map(|shard| shard.path.as_path())
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.stamp.bytes).sum()
    }

    /// Fails if a file was written to since it was opened: what was read may be a mixture.
    pub(crate) fn check_unchanged(&self) -> Result<(), ModelError> {
        self.shards.iter().try_for_each(|shard| match Stamp::of(&shard.file) {
            Ok(stamp) if stamp == shard.stamp => Ok(()),
            Ok(_) => Err(ModelError::new(&shard.path, Problem::Changed)),
            Err(error) => Err(ModelError::new(&shard.path, error.into())),
        })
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

    /// Why llama.cpp's loader would refuse it, if it would.
    pub(crate) fn beyond_llama_cpp(&self) -> Option<String> {
        (self.name.len() > 63 || self.trimmed_shape().len() > 4).then(|| {
            format!("llama.cpp cannot load tensor {}: it allows names of 63 bytes and 4 dimensions", self.name())
        })
    }

    /// The shape without trailing dimensions of 1, as ggml counts it.
    pub(crate) fn trimmed_shape(&self) -> &[u64] {
        let rank = self.shape.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
        self.shape.get(..rank).unwrap_or(&[1])
    }
}

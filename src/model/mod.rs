//! A model as metadata and tensors.
//!
//! ```
//! let model = qtool::model::Model::open("testdata/tiny-F16.gguf")?;
//! assert_eq!(model.metadata().text("general.architecture"), Some("llama"));
//!
//! // The first row of a matrix: read its blocks, and decode them.
//! let tensor = model.tensor("blk.0.attn_q.weight").expect("every Llama has one");
//! let (format, length) = (tensor.format(), tensor.row_length() as usize);
//! let mut blocks = vec![0; length / format.block_weights() * format.block_bytes()];
//! model.read(tensor, 0, &mut blocks)?;
//!
//! let mut row = vec![0.0; length];
//! format.decode(&blocks, &mut row)?;
//! assert!(row.iter().any(|&weight| weight != 0.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod architecture;
mod error;
pub(crate) mod gguf;
pub(crate) mod huggingface;
pub(crate) mod imatrix;
pub(crate) mod importance;
mod json;
mod metadata;
pub(crate) mod positional;
pub(crate) mod pre_tokenizer;
pub(crate) mod reader;
pub(crate) mod role;
mod safetensors;
pub(crate) mod shards;
mod sniff;
mod storage;
mod survey;
pub(crate) mod transformer;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

pub use error::ModelError;
use error::Problem;
pub use metadata::{Array, Metadata, Value};
use storage::Storage;
pub(crate) use survey::{Container, Entry, Survey};

use crate::format::Format;
use crate::text::printable;

/// For a tensor that is held whole: a norm, a bias, or an entry of an importance matrix.
const MAX_WHOLE_WEIGHTS: u64 = 1 << 28;

/// An open model, of one file or several. Tensor data stays on disk until it is read.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    shards: Vec<Shard>,
    metadata: Metadata,
    tensors: Vec<Tensor>,
    /// Each name's place among the tensors. [`Model::tensors_mut`] clears it.
    by_name: OnceLock<HashMap<Vec<u8>, usize>>,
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
    storage: Storage,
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

/// Checked before opening, which would wait for ever on a named pipe.
fn open_regular(path: &Path) -> Result<File, Problem> {
    if !path.metadata()?.is_file() {
        return Err(Problem::Other(format!("it is {}", if path.is_dir() { "a folder" } else { "a pipe or a device" })));
    }
    Ok(File::open(path)?)
}

/// Zeros are left out of the check, so that no product of some of the dimensions can overflow either.
/// The bound leaves room for the same weights at 8 bytes each.
fn is_bounded(shape: &[u64]) -> bool {
    shape
        .iter()
        .try_fold(1u64, |product, &size| product.checked_mul(size.max(1)))
        .is_some_and(|weights| weights < 1 << 56)
}

impl Model {
    /// Opens a GGUF file, or all the shards that it is one of, and checks the tensor tables.
    ///
    /// It also opens safetensors (a file, an index or a folder), with their own names, and without
    /// the tensors whose type GGUF lacks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        Survey::of(path.as_ref())?.into_model()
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
        let places = || self.tensors.iter().enumerate().map(|(place, tensor)| (tensor.name.clone(), place)).collect();
        self.by_name.get_or_init(places).get(name.as_bytes()).map(|&place| &self.tensors[place])
    }

    fn tensors_mut(&mut self) -> &mut Vec<Tensor> {
        self.by_name.take();
        &mut self.tensors
    }

    /// Fills `buffer` with a tensor's stored bytes from `start` on. Any thread may call this.
    pub fn read(&self, tensor: &Tensor, start: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        let shard = self.shards.get(tensor.shard);
        let result = match (shard, start.checked_add(buffer.len() as u64)) {
            (Some(shard), Some(end)) if end <= tensor.bytes => storage::read(tensor, start, buffer, |part, offset| {
                positional::read_exact_at(&shard.file, part, offset)
            }),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "read outside the model's tensors")),
        };
        let path = shard.map_or(&self.path, |shard| &shard.path);
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ModelError::new(path, Problem::Changed),
            _ => ModelError::new(path, error.into()),
        })
    }

    /// A whole tensor, decoded, which must be finite: for small ones.
    pub(crate) fn weights(&self, tensor: &Tensor) -> anyhow::Result<Vec<f32>> {
        let (name, weights) = (tensor.name(), tensor.weights());
        anyhow::ensure!(
            weights <= MAX_WHOLE_WEIGHTS,
            "tensor {name} has {weights} values, and the limit is {MAX_WHOLE_WEIGHTS}"
        );
        Ok(reader::Reader::default().decode_finite(self, tensor, &(0..tensor.weights()))?.to_vec())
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

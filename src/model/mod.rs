//! A model as metadata and tensors, from GGUF files, their shards, or safetensors. It knows nothing of networks.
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

mod error;
mod file;
pub(crate) mod gguf;
pub(crate) mod hub;
pub(crate) mod imatrix;
pub(crate) mod importance;
mod inventory;
pub(crate) mod json;
mod loaded;
mod low_rank;
pub(crate) mod mapping;
mod metadata;
pub(crate) mod packing;
mod read_at;
pub(crate) mod reader;
pub(crate) mod remote;
mod rescaled;
pub(crate) mod safetensors;
mod scaling;
pub(crate) mod shards;
pub(crate) mod sniff;
mod source;
mod tensor;
mod value_type;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
pub(crate) use tensor::Rescaled;

pub use error::ModelError;
use file::InputFile;
pub(crate) use inventory::{Container, Inventory};
pub(crate) use loaded::LoadedTensor;
pub use metadata::{Array, Metadata, Value};
pub(crate) use remote::is_remote;
pub(crate) use scaling::Scaling;
pub use tensor::Tensor;
pub(crate) use tensor::{Entry, Function, TensorId};
pub(crate) use value_type::ValueType;

/// An open model, of one file or several. Tensor data stays on disk until it is read.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    files: Vec<Arc<InputFile>>,
    /// Those of other models that its tensors draw on.
    borrowed_files: Vec<Arc<InputFile>>,
    metadata: Metadata,
    tensors: Vec<Tensor>,
    /// Each name's index among the tensors.
    by_name: HashMap<Vec<u8>, usize>,
}

impl Model {
    fn new(path: PathBuf, files: Vec<Arc<InputFile>>, metadata: Metadata, tensors: Vec<Tensor>) -> Self {
        let by_name = tensors.iter().enumerate().map(|(index, tensor)| (tensor.name.clone(), index)).collect();
        Self { path, files, borrowed_files: Vec::new(), metadata, tensors, by_name }
    }

    /// One that is in no file. Messages call it `name`.
    pub(crate) fn in_memory(name: &str, metadata: Metadata, tensors: Vec<Tensor>) -> Self {
        Self::new(name.into(), Vec::new(), metadata, tensors)
    }

    /// A model that is made from this one's files, as by an import or a transform.
    pub(crate) fn derive(&self, metadata: Metadata, tensors: Vec<Tensor>) -> Self {
        Self {
            borrowed_files: self.borrowed_files.clone(),
            ..Self::new(self.path.clone(), self.files.clone(), metadata, tensors)
        }
    }

    /// With each of `replacements` in place of the tensor of its name.
    pub(crate) fn with_tensors(&self, replacements: impl IntoIterator<Item = Tensor>) -> Self {
        let mut tensors = self.tensors.clone();
        for tensor in replacements {
            let index = self.by_name[&tensor.name];
            tensors[index] = tensor;
        }
        self.derive(self.metadata.clone(), tensors)
    }

    pub(crate) fn drawing_on(mut self, other: &Self) -> Self {
        self.borrowed_files.extend(other.files.iter().chain(&other.borrowed_files).cloned());
        self
    }

    pub(crate) fn borrowed_files(&self) -> impl Iterator<Item = &Path> {
        self.borrowed_files.iter().map(|file| file.path.as_path())
    }

    pub(crate) fn is_adapter(&self) -> bool {
        self.metadata.text("general.type") == Some("adapter")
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
        self.by_name.get(name.as_bytes()).map(|&index| &self.tensors[index])
    }

    /// The tensor that has the name of `other`, which is another model's.
    pub(crate) fn tensor_like(&self, other: &Tensor) -> Option<&Tensor> {
        self.by_name.get(&other.name).map(|&index| &self.tensors[index])
    }

    /// Fills `buffer` with a tensor's stored bytes from `start` on. Any thread may call this.
    pub fn read(&self, tensor: &Tensor, start: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        if start.checked_add(buffer.len() as u64).is_none_or(|end| end > tensor.bytes()) {
            return Err(ModelError::new(&self.path, error::Problem::OutOfRange));
        }
        tensor.read(start, buffer)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    /// Until they are next read. On some file systems, Windows cannot replace a file that is open.
    pub(crate) fn close_files(&self) {
        self.files.iter().for_each(|file| file.close());
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes()).sum()
    }

    /// For one of its GGUF files: the header that it would have with these keys, padded, and where its data lies now.
    pub(crate) fn with_keys(&self, file: usize, keys: Option<&Metadata>) -> Result<(Vec<u8>, Range<u64>), ModelError> {
        let file = &self.files[file];
        let header = gguf::Header::read(file.sequential(), file.bytes())
            .map_err(|problem| ModelError::new(&file.path, problem))?;
        let mut encoded = gguf::encode(keys.unwrap_or(&header.metadata), &header.tensors);
        encoded.resize(encoded.len().next_multiple_of(header.alignment as usize), 0);
        Ok((encoded, header.data_start.min(file.bytes())..file.bytes()))
    }

    pub(crate) fn read_file(&self, file: usize, offset: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        self.files[file].read(offset, buffer)
    }

    /// Hands over every byte of one of its files, in order.
    pub(crate) fn read_whole_file(&self, file: usize, consume: &mut dyn FnMut(&[u8])) -> Result<(), ModelError> {
        const STEP: usize = 1 << 18;
        let (file, mut buffer) = (&self.files[file], Vec::new());
        for offset in (0..file.bytes()).step_by(STEP) {
            buffer.resize((file.bytes() - offset).min(STEP as u64) as usize, 0);
            file.read(offset, &mut buffer)?;
            consume(&buffer);
        }
        Ok(())
    }

    /// Fails if a file was written to since it was opened, as what was read may then be a mixture.
    pub(crate) fn check_unchanged(&self) -> Result<(), ModelError> {
        self.files.iter().chain(&self.borrowed_files).try_for_each(|file| file.check_unchanged())
    }

    /// Fails too if another file has taken the name of one of its own, as after an edit. What was read is then whole, but is
    /// no longer what that name holds.
    pub(crate) fn check_current(&self) -> Result<(), ModelError> {
        self.check_unchanged()?;
        self.files.iter().try_for_each(|file| file.check_not_replaced())
    }

    /// [`Model::check_unchanged`] for the file in which a tensor starts.
    pub(crate) fn check_file_of(&self, tensor: &Tensor) -> Result<(), ModelError> {
        self.files.get(tensor.place().file).map_or(Ok(()), |file| file.check_unchanged())
    }

    /// Adds the start of every tensor, which is enough to tell one model from another.
    pub(crate) fn sample(&self, hash: &mut impl std::hash::Hasher) -> Result<(), ModelError> {
        const SAMPLED_BYTES: u64 = 4096;
        self.tensors.iter().map(Tensor::unscaled).try_for_each(|tensor| {
            let mut start = vec![0; tensor.bytes().min(SAMPLED_BYTES) as usize];
            tensor.read(0, &mut start).map(|()| hash.write(&start))
        })
    }
}

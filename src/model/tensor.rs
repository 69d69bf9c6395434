//! A tensor: its name, shape and format, and a recipe for its bytes.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::error::ModelError;
use super::file::InputFile;
use super::scaling::Scaling;
use crate::base::text::printable;
use crate::format::Format;

/// A tensor's description. It lies wholly inside its file, in whole blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) name: Vec<u8>,
    pub(super) shape: Vec<u64>,
    pub(super) format: &'static Format,
    pub(super) source: Source,
}

/// Where a tensor's bytes come from. Any run of them can be read without the rest, so a tree of these streams.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    Stored {
        file: Arc<InputFile>,
        offset: u64,
    },
    Constant(Arc<[u8]>),
    Cycle(Arc<Cycle>),
    /// Tensors of one shape and format, one after another.
    Stack(Arc<[Tensor]>),
    /// From each run of `period` rows, those that `picks` lists. `of` has the rows' length, which reshaping keeps.
    GatherRows {
        of: Arc<Tensor>,
        period: u64,
        picks: Arc<[u64]>,
    },
    /// Of each matrix.
    Transpose(Arc<Tensor>),
    /// Decoded to f32.
    Decode(Arc<Tensor>),
    /// Decoded to f32, and multiplied.
    Scale(Arc<Tensor>, Arc<Scaling>),
    /// Decoded to f32, and put through a function.
    Map(Arc<Tensor>, Function),
    /// Computed a row at a time: from a quantized checkpoint's codes and scales, or with an adapter.
    Rows(Arc<dyn RowSource>),
    Rescaled(Arc<Rescaled>),
}

pub(super) trait RowSource: std::fmt::Debug + Send + Sync + std::panic::RefUnwindSafe {
    /// The tensor that has most of the bytes.
    fn operand(&self) -> &Tensor;

    fn is_by_output(&self) -> bool {
        false
    }

    /// Fills `out` with some rows of `whole`, the tensor that this gives.
    fn read(&self, whole: &Tensor, rows: Range<u64>, out: &mut [u8]) -> Result<(), ModelError>;
}

/// The same blocks again and again.
#[derive(Debug, PartialEq)]
pub(super) struct Cycle {
    pub blocks: Arc<[u8]>,
    /// The byte of them that comes first.
    pub first: u64,
}

/// Blocks with other scales.
#[derive(Debug, PartialEq)]
pub struct Rescaled {
    pub codes: Tensor,
    /// A vector of f16, with each block's scales in turn.
    pub scales: Tensor,
}

impl PartialEq for dyn RowSource {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self, other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    PlusOne,
    MinusExp,
    Softplus,
    Times(f32),
}

/// Tells the bytes of one tensor from those of every other, for as long as it or a clone is alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId {
    address: usize,
    offset: u64,
}

/// Where in a model's files a tensor starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: usize,
    pub offset: u64,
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
        self.format.stored_bytes(self.weights()).expect("shapes are bounded when they are read")
    }

    /// The number of weights in a row.
    pub fn row_length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of weights.
    pub fn weights(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Those of every matrix in a stack.
    pub(crate) fn rows(&self) -> u64 {
        self.shape.iter().skip(1).product()
    }

    /// The matrices in a stack; 1 for any other tensor.
    pub(crate) fn experts(&self) -> u64 {
        self.shape.get(2).copied().unwrap_or(1)
    }

    /// The shape without trailing dimensions of 1, as ggml counts it.
    pub(crate) fn trimmed_shape(&self) -> &[u64] {
        trimmed(&self.shape)
    }

    /// Whether it has this shape, trailing dimensions of 1 aside.
    pub(crate) fn has_shape(&self, shape: &[u64]) -> bool {
        self.trimmed_shape() == trimmed(shape)
    }

    /// Why llama.cpp's loader would refuse it, if it would.
    pub(crate) fn beyond_llama_cpp(&self) -> Option<String> {
        (self.name.len() > 63 || self.trimmed_shape().len() > 4).then(|| {
            format!("llama.cpp cannot load tensor {}: it allows names of 63 bytes and 4 dimensions", self.name())
        })
    }

    /// A tensor whose values are computed is in no file, and counts as at the start of the first.
    pub(crate) fn place(&self) -> Place {
        match &self.source {
            Source::Stored { file, offset } => Place { file: file.index, offset: *offset },
            Source::Decode(_) | Source::Map(..) | Source::Rows(_) => Place::default(),
            source => source.first_operand().map(Self::place).unwrap_or_default(),
        }
    }

    pub(crate) fn id(&self) -> TensorId {
        let address = match &self.source {
            Source::Stored { file, offset } => return TensorId { address: Arc::as_ptr(file).addr(), offset: *offset },
            Source::Constant(bytes) => Arc::as_ptr(bytes).addr(),
            Source::Cycle(cycle) => Arc::as_ptr(cycle).addr(),
            Source::Stack(parts) => Arc::as_ptr(parts).addr(),
            Source::Rows(source) => Arc::as_ptr(source).addr(),
            Source::Rescaled(rescaled) => Arc::as_ptr(rescaled).addr(),
            // Each operation puts its operand behind a pointer of its own.
            Source::GatherRows { of, .. }
            | Source::Transpose(of)
            | Source::Decode(of)
            | Source::Scale(of, _)
            | Source::Map(of, _) => Arc::as_ptr(of).addr(),
        };
        TensorId { address, offset: 0 }
    }

    /// If its last step is to multiply by factors, those.
    pub(crate) fn scaling(&self) -> Option<&Scaling> {
        if let Source::Scale(_, scaling) = &self.source { Some(scaling) } else { None }
    }

    /// The tensor that those factors multiply, or else itself. Errors are measured against this one.
    pub(crate) fn unscaled(&self) -> &Self {
        if let Source::Scale(of, _) = &self.source { of } else { self }
    }

    /// Adds what decides its weights, given the bytes of [`Tensor::unscaled`].
    pub(crate) fn fingerprint(&self, hash: &mut impl std::hash::Hasher) {
        hash.write(self.unscaled().format.name().as_bytes());
        for factors in self.scaling().into_iter().flat_map(|scaling| [&scaling.rows, &scaling.columns]) {
            hash.write(bytemuck::cast_slice(factors));
        }
    }

    /// Whether it comes from the codes and scales of a checkpoint that was published quantized.
    pub(crate) fn is_unpacked(&self) -> bool {
        matches!(self.source, Source::Rows(_)) && self.format.is_quantized()
            || self.source.first_operand().is_some_and(Self::is_unpacked)
    }

    /// Whether it is a quantized checkpoint's matrix of packed codes, whose rows are outputs in any family.
    pub(crate) fn is_packed_by_output(&self) -> bool {
        matches!(&self.source, Source::Rows(recipe) if recipe.is_by_output())
    }

    /// The file to name in a message about its weights.
    pub(crate) fn path(&self) -> &Path {
        match &self.source {
            Source::Stored { file, .. } => &file.path,
            source => source.first_operand().map_or(Path::new(""), Self::path),
        }
    }
}

impl Source {
    fn first_operand(&self) -> Option<&Tensor> {
        match self {
            Self::Stored { .. } | Self::Constant(_) | Self::Cycle(_) => None,
            Self::Stack(parts) => parts.first(),
            Self::Rows(recipe) => Some(recipe.operand()),
            Self::Rescaled(rescaled) => Some(&rescaled.codes),
            Self::GatherRows { of, .. } | Self::Transpose(of) | Self::Decode(of) => Some(of),
            Self::Scale(of, _) | Self::Map(of, _) => Some(of),
        }
    }
}

fn trimmed(shape: &[u64]) -> &[u64] {
    let rank = shape.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
    shape.get(..rank).unwrap_or(&[1])
}

/// Zeros are left out of the check, so that no product of some of the dimensions can overflow either.
/// The bound leaves room for the same weights at 8 bytes each.
pub fn is_bounded(shape: &[u64]) -> bool {
    shape
        .iter()
        .try_fold(1u64, |product, &size| product.checked_mul(size.max(1)))
        .is_some_and(|weights| weights < 1 << 56)
}

/// A row of a tensor table, whether or not it makes sense.
#[derive(Clone)]
pub struct Entry {
    pub name: Vec<u8>,
    pub shape: Vec<u64>,
    /// In a GGUF.
    pub type_id: Option<u32>,
    pub type_name: String,
    pub format: Option<&'static Format>,
    /// Within its file.
    pub offset: u64,
    /// If its type is unknown, the room that it has.
    pub bytes: u64,
    /// Unless something is wrong with it.
    pub tensor: Option<Tensor>,
    /// For a checkpoint's unsigned bytes, which GGUF has no type for: the same bytes as i8.
    pub packed: Option<Tensor>,
}

impl Entry {
    /// As against a norm or a bias.
    pub fn is_matrix(&self) -> bool {
        self.shape.iter().filter(|&&size| size > 1).count() > 1
    }

    /// As a float, since a damaged shape may overflow anything else.
    pub fn weights(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }
}

//! Going through tensors' decoded weights in bounded memory.

use std::ops::{AddAssign, Range};

use rayon::prelude::*;

use super::{ModelError, Tensor};
use crate::error::{Error, Result, ensure, error};
use crate::format::measure::{SquaredError, first_beyond, median};
use crate::format::{CodecError, Effort, Format, registry};

/// A multiple of every block, and small enough to stay in the cache.
const PIECE_WEIGHTS: u64 = 1 << 15;

/// For a tensor that is held whole: a norm, a bias, or an entry of an importance matrix.
pub const MAX_WHOLE_WEIGHTS: u64 = 1 << 28;

/// What is encoded to see how a tensor fares in a format. The second is a multiple of every block.
pub const SAMPLE_ROWS: u64 = 8;
const SAMPLE_WEIGHTS: u64 = 1 << 19;

impl Tensor {
    /// Reads the blocks of these weights into `buffer`.
    pub(crate) fn read_blocks<'a>(
        &self,
        weights: &Range<u64>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], ModelError> {
        let (start, bytes) = self.format().extent(weights);
        buffer.resize(bytes, 0);
        self.read(start, buffer)?;
        Ok(buffer)
    }

    /// All the weights, which must be finite. For small tensors.
    pub(crate) fn to_vec(&self) -> Result<Vec<f32>> {
        let (name, weights) = (self.name(), self.weights());
        ensure!(
            weights <= MAX_WHOLE_WEIGHTS,
            Damaged,
            "tensor {name} has {weights} values, and the limit is {MAX_WHOLE_WEIGHTS}"
        );
        Ok(Reader::default().decode_finite(self, &(0..weights))?.to_vec())
    }

    /// The relative RMSE of the median block of its first rows in `format`, unless those are zeros. One huge weight would
    /// make the error of the whole sample look small.
    pub(crate) fn sample_error(&self, format: &'static Format) -> Result<Option<f64>> {
        let (mut reader, count) =
            (Reader::default(), (self.rows().min(SAMPLE_ROWS) * self.row_length()).min(SAMPLE_WEIGHTS));
        let weights = reader.decode_finite(self, &(0..count))?;
        let (mut blocks, mut decoded) = (vec![0; format.bytes_for(weights.len())], vec![0.0; weights.len()]);
        format.encode(weights, None, Effort::Normal, &mut blocks)?;
        format.decode(&blocks, &mut decoded)?;
        let length = format.block_weights().max(32);
        let errors = weights
            .chunks(length)
            .zip(decoded.chunks(length))
            .map(|(ours, theirs)| SquaredError::between(ours, theirs));
        let errors = Vec::from_iter(errors.filter(|error| error.original > 0.0).map(|error| error.rel_rmse() as f32));
        Ok((!errors.is_empty()).then(|| median(&errors).into()))
    }

    /// Some of them, such as one expert's biases.
    pub(crate) fn values(&self, range: std::ops::Range<usize>) -> Result<Vec<f32>> {
        let block = self.format().block_weights();
        let blocks = (range.start / block * block) as u64..range.end.next_multiple_of(block) as u64;
        Ok(Reader::default().decode_finite(self, &blocks)?[range.start % block..][..range.len()].to_vec())
    }
}

/// One thread's reused memory for one tensor.
#[derive(Default)]
pub struct Reader {
    blocks: Vec<u8>,
    weights: Vec<f32>,
}

impl Reader {
    /// `range` must be whole blocks.
    pub fn decode(&mut self, tensor: &Tensor, range: &Range<u64>) -> Result<&[f32]> {
        self.weights.resize((range.end - range.start) as usize, 0.0);
        tensor.format().decode(tensor.read_blocks(range, &mut self.blocks)?, &mut self.weights)?;
        Ok(&self.weights)
    }

    /// The same, refusing a weight that is not finite.
    pub fn decode_finite(&mut self, tensor: &Tensor, range: &Range<u64>) -> Result<&[f32]> {
        let weights = self.decode(tensor, range)?;
        check_finite(tensor, range.start, weights)?;
        Ok(weights)
    }

    /// Those that were decoded last.
    pub fn blocks(&self) -> &[u8] {
        &self.blocks
    }
}

pub const DAMAGED: &str = "; the model is damaged, so convert or download it again";

/// `weights` are the tensor's from `first` on.
pub fn check_finite(tensor: &Tensor, first: u64, weights: &[f32]) -> Result<()> {
    match first_beyond(weights, f32::MAX) {
        Some((index, value)) => Err(bad_weight(tensor, first + index as u64, value, DAMAGED)),
        None => Ok(()),
    }
}

/// Says where in the model the weight is, for an error about the tensor's weights from `first` on.
pub fn locate(error: CodecError, tensor: &Tensor, first: u64) -> Error {
    let (index, value, advice) = match error {
        CodecError::NotFinite { index, value } => (index, value, DAMAGED),
        CodecError::TooLarge { format, index, value } if *format == registry::F16 => {
            (index, value, ", beyond the range of f16, the type planned for it; bf16 and f32 can hold it")
        }
        CodecError::TooLarge { index, value, .. } => (index, value, ", beyond the range of the new type; use f32"),
        other => return other.into(),
    };
    let mut located = bad_weight(tensor, first + index as u64, value, advice);
    located.kind = Error::from(error).kind;
    located
}

/// `advice` continues the sentence.
pub fn bad_weight(tensor: &Tensor, index: u64, value: f32, advice: &str) -> Error {
    let (path, name) = (tensor.path().display(), tensor.name());
    let (row, column) = (index / tensor.row_length(), index % tensor.row_length());
    error!(Damaged, "{path}: tensor {name}, row {row}, column {column}: the weight is {value}{advice}")
}

/// Adds up `measure` over the pieces of `weights` weights, on all threads but in order, so that they change nothing.
pub fn sum_pieces<T, State>(weights: u64, measure: impl Fn(&mut State, Range<u64>) -> Result<T> + Sync) -> Result<T>
where
    T: AddAssign + Default + Send,
    State: Default,
{
    // Each job allocates its own buffers, which costs as much as a few pieces.
    let pieces = (0..weights.div_ceil(PIECE_WEIGHTS) as usize).into_par_iter().with_min_len(16);
    let results = pieces.map_init(State::default, |state, piece| {
        let start = piece as u64 * PIECE_WEIGHTS;
        measure(state, start..weights.min(start + PIECE_WEIGHTS))
    });
    let mut total = T::default();
    results.collect::<Result<Vec<_>>>()?.into_iter().for_each(|result| total += result);
    Ok(total)
}

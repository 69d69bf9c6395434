//! Going through tensors' decoded weights in bounded memory.

use std::ops::{AddAssign, Range};

use rayon::prelude::*;

use super::{Model, Tensor};

/// A multiple of every block, and small enough to stay in the cache.
const PIECE_WEIGHTS: u64 = 1 << 15;

/// One thread's reused memory for one tensor.
#[derive(Default)]
pub struct Reader {
    blocks: Vec<u8>,
    weights: Vec<f32>,
}

impl Reader {
    /// `range` must be whole blocks.
    pub fn decode(&mut self, model: &Model, tensor: &Tensor, range: &Range<u64>) -> anyhow::Result<&[f32]> {
        let (start, bytes) = tensor.format().extent(range);
        self.blocks.resize(bytes, 0);
        self.weights.resize((range.end - range.start) as usize, 0.0);
        model.read(tensor, start, &mut self.blocks)?;
        tensor.format().decode(&self.blocks, &mut self.weights)?;
        Ok(&self.weights)
    }

    /// The same, refusing a weight that is not finite.
    pub fn decode_finite(&mut self, model: &Model, tensor: &Tensor, range: &Range<u64>) -> anyhow::Result<&[f32]> {
        let weights = self.decode(model, tensor, range)?;
        match crate::format::measure::first_beyond(weights, f32::MAX) {
            Some((index, value)) => Err(bad_weight(model, tensor, range.start + index as u64, value, DAMAGED)),
            None => Ok(weights),
        }
    }

    pub fn blocks(&self) -> &[u8] {
        &self.blocks
    }
}

pub const DAMAGED: &str = "; the model is damaged, so convert or download it again";

/// `advice` continues the sentence.
pub fn bad_weight(model: &Model, tensor: &Tensor, index: u64, value: f32, advice: &str) -> anyhow::Error {
    let (path, name) = (model.path().display(), tensor.name());
    let (row, column) = (index / tensor.row_length(), index % tensor.row_length());
    anyhow::anyhow!("{path}: tensor {name}, row {row}, column {column}: the weight is {value}{advice}")
}

/// Adds up `measure` over the pieces of `weights` weights, on all threads but in order, so that they change nothing.
pub fn sum_pieces<T, State>(
    weights: u64,
    measure: impl Fn(&mut State, Range<u64>) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<T>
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
    results.collect::<anyhow::Result<Vec<_>>>()?.into_iter().for_each(|result| total += result);
    Ok(total)
}

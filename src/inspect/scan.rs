//! Going through tensors' decoded weights on all threads, in bounded memory.

use std::ops::{AddAssign, Range};

use rayon::prelude::*;

use crate::model::{Model, Tensor};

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
        let (format, count) = (tensor.format(), (range.end - range.start) as usize);
        self.blocks.resize(format.bytes_for(count), 0);
        self.weights.resize(count, 0.0);
        model.read(
            tensor,
            range.start / format.block_weights() as u64 * format.block_bytes() as u64,
            &mut self.blocks,
        )?;
        format.decode(&self.blocks, &mut self.weights)?;
        Ok(&self.weights)
    }

    pub fn blocks(&self) -> &[u8] {
        &self.blocks
    }
}

/// Adds up `measure` over the pieces of `weights` weights, in order, so that threads change nothing.
pub fn sum_pieces<T, State>(
    weights: u64,
    measure: impl Fn(&mut State, Range<u64>) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<T>
where
    T: AddAssign + Default + Send,
    State: Default,
{
    let pieces =
        (0..weights.div_ceil(PIECE_WEIGHTS) as usize).into_par_iter().map(|piece| piece as u64 * PIECE_WEIGHTS);
    let results =
        pieces.map_init(State::default, |state, start| measure(state, start..weights.min(start + PIECE_WEIGHTS)));
    let mut total = T::default();
    results.collect::<anyhow::Result<Vec<_>>>()?.into_iter().for_each(|result| total += result);
    Ok(total)
}

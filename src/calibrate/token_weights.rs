//! How much each token counts in a site's statistics.

use crate::error::Result;
use crate::format::measure::median;
use crate::forward::{Shaped, TrainingBackend};

/// Most heads rest most of their attention on a chunk's first token, so an error in its key or value
/// reaches every later one. It counts as so many tokens there.
const FIRST_TOKEN_WEIGHT: f32 = 64.0;
/// The most that a token of a short text counts, however small its inputs.
const SMALL_TOKEN_WEIGHT: f32 = 2.0;
/// A token whose state has more than so many times the median's squared norm counts for less in proportion. Otherwise
/// the attention sink, with its massive activations, would decide how a matrix corrects the stream.
const LARGEST_STATE: f32 = 4.0;

/// For the inputs of a matrix that adds to `stream`, when it is to make up for that stream's error.
pub fn for_stream<B: TrainingBackend>(backend: &B, stream: &B::Matrix) -> Result<Vec<f32>> {
    let sizes = backend.squares(stream.whole())?;
    let limit = LARGEST_STATE * median(&sizes);
    Ok(sizes.iter().map(|size| (limit / size).min(1.0)).collect())
}

/// An error in an expert's output reaches the residual stream times the expert's share.
pub fn for_expert(shares: &[f32]) -> Vec<f32> {
    shares.iter().map(|share| share * share).collect()
}

/// For any other inputs. None if all count once.
pub fn for_inputs<B: TrainingBackend>(
    backend: &B,
    inputs: &B::Matrix,
    chunk_length: usize,
    makes_keys: bool,
    is_text_short: bool,
) -> Result<Option<Vec<f32>>> {
    if !makes_keys && !is_text_short {
        return Ok(None);
    }
    let mut weights = vec![1.0; inputs.columns()];
    if is_text_short {
        // A few tokens with large inputs would make up most of the sums, which would then fit their accidents.
        let sizes = backend.squares(inputs.whole())?;
        let typical = median(&sizes);
        if typical > 0.0 {
            weights = sizes.iter().map(|size| (typical / size).sqrt().min(SMALL_TOKEN_WEIGHT)).collect();
        }
    }
    let first = if makes_keys { FIRST_TOKEN_WEIGHT } else { 1.0 };
    weights.iter_mut().step_by(chunk_length).for_each(|weight| *weight = first);
    Ok(Some(weights))
}

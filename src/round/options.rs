//! What a caller asks to be rounded, and how.

use std::collections::HashMap;

use crate::format::{Effort, Format};
use crate::model::Tensor;

/// For one output, by tensor name: the type of each tensor that may change.
pub type Types = HashMap<Vec<u8>, &'static Format>;

#[derive(Clone, Copy)]
pub struct RoundOptions {
    pub effort: Effort,
    /// Whether each matrix also makes up for the errors of those before it. That serves one output only.
    pub correct: bool,
    /// Whether errors are fed back across rows too, which takes a pass of gradients.
    pub across_rows: bool,
    /// Whether the scales are then trained to give the original's predictions.
    pub distils: bool,
}

/// None for a matrix that is not to be rounded.
pub fn quantized_type(types: &Types, matrix: &Tensor) -> Option<&'static Format> {
    types.get(&matrix.name).copied().filter(|format| format.is_quantized())
}

/// The quantized types that a matrix has in any of the outputs.
pub fn formats_of(outputs: &[Types], matrix: &Tensor) -> Vec<&'static Format> {
    let mut formats = Vec::from_iter(outputs.iter().filter_map(|types| quantized_type(types, matrix)));
    formats.sort_by_key(|format| format.name());
    formats.dedup();
    formats
}

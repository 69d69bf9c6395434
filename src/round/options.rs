//! What a caller asks to be rounded, and how.

use std::collections::HashMap;

use crate::format::{Effort, Format};
use crate::model::Tensor;

/// For one output, by tensor name: the quantized type that each matrix is to have.
pub type Types = HashMap<Vec<u8>, &'static Format>;

#[derive(Clone, Copy)]
pub struct RoundOptions {
    pub effort: Effort,
    /// Whether each matrix also makes up for the errors of those before it. That serves one output only.
    pub correct: bool,
}

/// The types that a matrix has in any of the outputs.
pub fn formats_of(outputs: &[Types], matrix: &Tensor) -> Vec<&'static Format> {
    let mut formats = Vec::from_iter(outputs.iter().filter_map(|types| types.get(&matrix.name).copied()));
    formats.sort_by_key(|format| format.name());
    formats.dedup();
    formats
}

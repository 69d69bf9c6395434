//! Cutting tensors into the pieces that threads take.

use std::ops::Range;

use crate::model::ModelError;
use crate::quantize::plan::Plan;

/// A multiple of every block.
const PIECE_WEIGHTS: u64 = 1 << 18;

pub struct Piece {
    /// An index among the plan's.
    pub tensor: usize,
    pub weights: Range<u64>,
}

impl Piece {
    pub fn read(&self, plan: &Plan, input: &mut Vec<u8>) -> Result<(), ModelError> {
        plan.tensors[self.tensor].source.unscaled().read_blocks(&self.weights, input).map(drop)
    }
}

/// Some tensors' pieces in order, without a list of them, which would grow with the model.
pub struct Pieces<'a> {
    pub plan: &'a Plan,
    /// Each tensor, with the indices of its pieces.
    tensors: Vec<(usize, Range<usize>)>,
}

impl<'a> Pieces<'a> {
    pub fn new(plan: &'a Plan, tensors: impl Iterator<Item = usize>) -> Self {
        let mut end = 0;
        let with_pieces = |tensor: usize| {
            let start = end;
            end += plan.tensors[tensor].source.weights().div_ceil(PIECE_WEIGHTS).max(1) as usize;
            (tensor, start..end)
        };
        Self { plan, tensors: tensors.map(with_pieces).collect() }
    }

    pub fn len(&self) -> usize {
        self.tensors.last().map_or(0, |(_, pieces)| pieces.end)
    }

    pub fn get(&self, index: usize) -> Option<Piece> {
        let (tensor, pieces) = self.tensors.get(self.tensors.partition_point(|(_, pieces)| pieces.end <= index))?;
        let source = &self.plan.tensors[*tensor].source;
        let start = (index - pieces.start) as u64 * PIECE_WEIGHTS;
        Some(Piece { tensor: *tensor, weights: start..source.weights().min(start + PIECE_WEIGHTS) })
    }
}

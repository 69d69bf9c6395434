//! A matrix plus a product of two thin ones, as an adapter makes it.

use std::ops::Range;

use super::source::decode_blocks;
use super::tensor::{RowSource, Source};
use super::{ModelError, Tensor};
use crate::format::registry;

#[derive(Debug)]
struct LowRank {
    base: Tensor,
    /// In f32. For each matrix of the base, `left` has its rows and `right` its columns.
    left: Tensor,
    right: Tensor,
    scale: f32,
}

impl Tensor {
    /// `self + scale * left * right`, in f32. None unless the shapes fit.
    pub(crate) fn plus_product(self, left: Self, right: Self, scale: f32) -> Option<Self> {
        let (rank, experts) = (left.row_length(), self.experts());
        let fits = left.has_shape(&[rank, *self.shape.get(1)?, experts])
            && right.has_shape(&[self.row_length(), rank, experts]);
        let (name, shape) = (self.name.clone(), self.shape.clone());
        let sum = LowRank { base: self.decoded()?, left: left.decoded()?, right: right.decoded()?, scale };
        (fits && rank > 0).then(|| Self {
            name,
            shape,
            format: &registry::F32,
            source: Source::Rows(std::sync::Arc::new(sum)),
        })
    }
}

impl RowSource for LowRank {
    fn operand(&self) -> &Tensor {
        &self.base
    }

    /// The sums are in a fixed order, and never fused, so that every CPU gives the same bytes.
    fn read(&self, _whole: &Tensor, rows: Range<u64>, out: &mut [u8]) -> Result<(), ModelError> {
        let Self { base, left, right, scale } = self;
        let (length, rank, rows_each) = (base.row_length(), left.row_length(), base.shape[1]);
        let mut weights = decode_blocks(base, rows.start * length..rows.end * length)?;
        let shares = decode_blocks(left, rows.start * rank..rows.end * rank)?;
        let mut directions = Vec::new();
        for ((row, weights), shares) in rows.zip(weights.chunks_mut(length as usize)).zip(shares.chunks(rank as usize))
        {
            if directions.is_empty() || row % rows_each == 0 {
                let first = row / rows_each * rank * length;
                directions = decode_blocks(right, first..first + rank * length)?;
            }
            for (share, direction) in shares.iter().zip(directions.chunks(length as usize)) {
                weights.iter_mut().zip(direction).for_each(|(weight, value)| *weight += scale * share * value);
            }
        }
        out.as_chunks_mut().0.iter_mut().zip(weights).for_each(|(out, weight)| *out = weight.to_le_bytes());
        Ok(())
    }
}

//! Passing each column's errors on to those still to be rounded.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, Par};

use super::factor::LdlFactor;
use crate::calibrate::STRIP;
use crate::format::simd::{self, with_simd};
use crate::forward::cpu::Matrix;

/// Columns that are rounded without a matrix product between them.
const LEAF_COLUMNS: usize = 16;
const BAND_ROWS: usize = 16;

/// Chooses the codes of one kind of format.
pub trait Rounder: Send {
    /// The columns that it rounds at once.
    fn run(&self) -> usize;

    /// Rounds the run that starts at `first`, whose compensation is known.
    fn round(&mut self, panel: &mut Panel<'_>, first: usize);

    /// The panel's blocks.
    fn finish(self: Box<Self>) -> Vec<u8>;
}

/// Some rows while they are rounded, held a column after another in the order of the factor.
pub struct Panel<'a> {
    pub factor: &'a LdlFactor,
    /// The weights, until they are rounded; then what that took off them.
    pub errors: Matrix,
    /// What the errors so far add to each weight of the strip that is being rounded.
    pub compensation: Matrix,
    /// Of each row.
    pub losses: Vec<f32>,
}

impl<'a> Panel<'a> {
    pub fn new(factor: &'a LdlFactor, weights: &[&[f32]]) -> Self {
        let (rows, mut errors) = (weights.len(), Matrix::zeros(weights.len(), factor.order.len()));
        // A few rows at a time, so that both sides stay in the cache.
        for (band, weights) in weights.chunks(BAND_ROWS).enumerate() {
            for (j, &column) in factor.order.iter().enumerate() {
                let places = errors.column_mut(j)[band * BAND_ROWS..].iter_mut();
                places.zip(weights).for_each(|(place, row)| *place = row[column]);
            }
        }
        Self { factor, errors, compensation: Matrix::zeros(rows, STRIP), losses: vec![0.0; rows] }
    }

    /// `passing` has the earlier errors times `L`, and is given this strip's errors.
    pub fn round_strip(&mut self, columns: Range<usize>, mut passing: MatMut<'_, f32>, rounder: &mut dyn Rounder) {
        self.compensation.view_mut().subcols_mut(0, columns.len()).copy_from(&passing);
        for column in columns.clone() {
            let inverse = self.factor.pivots[column].sqrt().recip();
            self.compensation.column_mut(column % STRIP).iter_mut().for_each(|compensation| *compensation *= inverse);
        }
        self.round_range(columns.clone(), rounder);
        passing.copy_from(self.errors.view().get(.., columns));
    }

    /// Halving the range leaves most of the work to matrix products.
    fn round_range(&mut self, columns: Range<usize>, rounder: &mut dyn Rounder) {
        let (factor, run) = (self.factor, rounder.run());
        if columns.len() > LEAF_COLUMNS {
            let middle = columns.start + (columns.len() / 2).next_multiple_of(LEAF_COLUMNS);
            let (later, first) = (columns.start..middle, middle..columns.end);
            self.round_range(first.clone(), rounder);
            let square = factor.squares[middle / STRIP].view();
            let coefficients = square.submatrix(middle % STRIP, later.start % STRIP, first.len(), later.len());
            let compensation = self.compensation.view_mut().subcols_mut(later.start % STRIP, later.len());
            matmul(compensation, Accum::Add, self.errors.view().get(.., first), coefficients, 1.0, Par::Seq);
            return self.round_range(later, rounder);
        }
        for first in columns.clone().step_by(run).rev() {
            with_simd!(simd::level(), _ => for column in first..first + run {
                for done in first + run..columns.end {
                    let (compensation, coefficient) = (self.compensation.column_mut(column % STRIP), factor.coefficient(done, column));
                    for (compensation, error) in compensation.iter_mut().zip(self.errors.column(done)) {
                        *compensation += coefficient * error;
                    }
                }
            });
            rounder.round(self, first);
        }
    }
}

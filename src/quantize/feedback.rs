//! Error feedback (GPTQ, by Frantar and others): columns are rounded one at a time, and those still
//! to come make up for the error so far, as far as their inputs are correlated with it.
//!
//! With `H = L * L^T` the moments of the inputs, a row with errors `e` loses `|L^T e|^2`. Going from
//! the last column to the first, each term of that sum has one unknown left, so each rounding is
//! aimed at making its own term zero. `H` is never inverted.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::format::CodecError;
use crate::format::lattice::{GROUP, Lattice, Line};
use crate::forward::matrix::padded;
use crate::model::importance::median;

/// How much damping rises each time that the moments turn out to be singular, and how often.
const RETRY_FACTOR: f32 = 10.0;
const TRIES: i32 = 4;
/// Each column is also damped by this share of its own moment. Columns with huge activations are
/// nearly copies of each other, and f32 could not tell them apart without it.
const OWN_SHARE: f32 = 0.001;
/// Columns that are rounded without a matrix product between them.
const LEAF_COLUMNS: usize = 16;
const BAND_ROWS: usize = 8;

/// The factored moments of one matrix's inputs.
pub struct Feedback {
    /// The columns, the least important first. Rounding starts at the other end.
    order: Vec<usize>,
    /// `L` in that order, each column divided by its diagonal.
    lower: Mat<f32>,
    /// In that order, what an error in a column costs with feedback, and without.
    pivots: Vec<f32>,
    diagonal: Vec<f32>,
}

impl Feedback {
    /// `moments` is a lower triangle, and `damping` a share of its median diagonal. None if no damping helps.
    pub fn new(moments: MatRef<'_, f32>, damping: f32) -> Option<Self> {
        let size = moments.nrows();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| moments[(a, a)].total_cmp(&moments[(b, b)]));
        let diagonal: Vec<_> = order.iter().map(|&column| moments[(column, column)]).collect();
        let typical = median(&diagonal).max(diagonal[size - 1] * 1e-12);

        let mut lower = padded(size, size);
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(size, Par::rayon(0), Default::default()));
        let factors = |boost: f32| {
            lower.par_col_iter_mut().enumerate().for_each(|(j, mut column)| {
                for i in j..size {
                    column[i] = moments[(order[i].max(order[j]), order[i].min(order[j]))];
                }
                column[j] += boost * (damping * typical + OWN_SHARE * diagonal[j]);
            });
            let stack = MemStack::new(&mut scratch);
            cholesky_in_place(lower.as_mut(), Default::default(), Par::rayon(0), stack, Default::default()).is_ok()
                && (0..size).all(|j| lower[(j, j)].is_normal())
        };
        (0..TRIES).map(|attempt| RETRY_FACTOR.powi(attempt)).any(factors).then_some(())?;

        let pivots = (0..size).map(|j| lower[(j, j)].powi(2)).collect();
        for j in 0..size {
            let inverse = lower[(j, j)].recip();
            lower.col_as_slice_mut(j)[j..].iter_mut().for_each(|value| *value *= inverse);
        }
        Some(Self { order, lower, pivots, diagonal })
    }

    /// The moments of inputs that are rotated as the lattice rotates weights. Takes and gives a lower triangle.
    pub fn rotated(moments: MatRef<'_, f32>, lattice: &Lattice) -> Mat<f32> {
        let size = moments.nrows();
        let mut rotated = Mat::from_fn(size, size, |i, j| moments[(i.max(j), i.min(j))]);
        for _side in 0..2 {
            (0..size).for_each(|j| lattice.rotate(rotated.col_as_slice_mut(j)));
            rotated = rotated.transpose().to_owned();
        }
        rotated
    }

    /// What an error in each column costs once the others have made up for it.
    pub fn costs(&self) -> Vec<f32> {
        let mut costs = vec![0.0; self.order.len()];
        self.order.iter().zip(&self.pivots).for_each(|(&column, &pivot)| costs[column] = pivot);
        costs
    }

    /// Chooses the codes of `blocks` again, under the scales that they have. `weights` are whole rows.
    /// Returns each row's loss.
    pub fn recode(&self, lattice: &Lattice, weights: &[f32], blocks: &mut [u8]) -> Result<Vec<f32>, CodecError> {
        let columns = self.order.len();
        let rows = weights.len() / columns;
        let mut weights = weights.to_vec();
        lattice.rotate(&mut weights);
        let lines = lattice.lines(blocks)?;

        let groups = columns / GROUP;
        let mut ordered = padded(rows, columns);
        // A few rows at a time, so that both sides stay in the cache.
        for (band, weights) in weights.chunks(BAND_ROWS * columns).enumerate() {
            for (j, &column) in self.order.iter().enumerate() {
                let places = &mut ordered.col_as_slice_mut(j)[band * BAND_ROWS..];
                places
                    .iter_mut()
                    .zip(weights[column..].iter().step_by(columns))
                    .for_each(|(place, weight)| *place = *weight);
            }
        }
        let mut panel = Panel {
            feedback: self,
            lattice,
            lines: (0..groups * rows).map(|index| lines[index % rows * groups + index / rows]).collect(),
            errors: ordered,
            pull: padded(rows, columns),
            codes: vec![0; rows * columns],
            losses: vec![(0.0, 0.0); rows],
        };
        panel.round(0..columns);

        let row_bytes = blocks.len() / rows;
        let mut codes = vec![0; columns];
        let finish = |(row, (blocks, &(with, without))): (usize, (&mut [u8], &(f32, f32)))| {
            // Where too much is clipped, feedback can run away. The loss without it is only an estimate.
            if with < 2.0 * without {
                self.order.iter().enumerate().for_each(|(j, &column)| codes[column] = panel.codes[j * rows + row]);
                lattice.set_codes(blocks, &codes);
            }
            with.min(2.0 * without)
        };
        Ok(blocks.chunks_mut(row_bytes).zip(&panel.losses).enumerate().map(finish).collect())
    }
}

/// Some rows while they are rounded, held a column after another in the order of the factor.
struct Panel<'a> {
    feedback: &'a Feedback,
    lattice: &'a Lattice,
    /// A group of the matrix's columns after another.
    lines: Vec<Line>,
    /// The weights, until they are rounded; then what that took off them.
    errors: Mat<f32>,
    /// What the errors so far add to each weight.
    pull: Mat<f32>,
    codes: Vec<u8>,
    /// For each row, with feedback and without.
    losses: Vec<(f32, f32)>,
}

impl Panel<'_> {
    /// Halving the range leaves nearly all the work to large matrix products.
    fn round(&mut self, columns: Range<usize>) {
        let lower = &self.feedback.lower;
        if columns.len() > LEAF_COLUMNS {
            let middle = columns.start + (columns.len() / 2).next_multiple_of(LEAF_COLUMNS);
            let (later, first) = (columns.start..middle, middle..columns.end);
            self.round(first.clone());
            let (errors, shares) = (self.errors.get(.., first.clone()), lower.get(first, later.clone()));
            matmul(self.pull.get_mut(.., later.clone()), Accum::Add, errors, shares, 1.0, Par::Seq);
            return self.round(later);
        }
        for column in columns.clone().rev() {
            for done in column + 1..columns.end {
                let (errors, share) = (self.errors.col_as_slice(done), lower[(done, column)]);
                self.pull
                    .col_as_slice_mut(column)
                    .iter_mut()
                    .zip(errors)
                    .for_each(|(pull, error)| *pull += share * error);
            }
            self.round_column(column);
        }
    }

    fn round_column(&mut self, column: usize) {
        let Feedback { order, pivots, diagonal, .. } = self.feedback;
        let rows = self.losses.len();
        let (lines, codes) =
            (&self.lines[order[column] / GROUP * rows..][..rows], &mut self.codes[column * rows..][..rows]);
        let (errors, pull) = (self.errors.col_as_slice_mut(column), self.pull.col_as_slice(column));
        for row in 0..rows {
            let (weight, target) = (errors[row], errors[row] + pull[row]);
            let ((value, code), (plain, _)) =
                (self.lattice.nearest(lines[row], target), self.lattice.nearest(lines[row], weight));
            (errors[row], codes[row]) = (weight - value, code);
            self.losses[row].0 += pivots[column] * (target - value).powi(2);
            self.losses[row].1 += diagonal[column].max(pivots[column]) * (weight - plain).powi(2);
        }
    }
}

//! Error feedback (GPTQ, by Frantar and others): columns are rounded one at a time, and those still
//! to come make up for the error so far, as far as their inputs are correlated with it.
//!
//! With `H = L * L^T` the Hessian of the inputs, a row with errors `e` loses `|L^T e|^2`. Going from
//! the last column to the first, each term of that sum has one unknown left, so each rounding is
//! aimed at making its own term zero. `H` is never inverted.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::calibrate::Hessian;
use crate::format::CodecError;
use crate::format::measure::median;
use crate::format::scalar_grid::{GROUP, Line, ScalarGrid};
use crate::forward::cpu::Matrix;

/// How much damping rises each time that the Hessian turns out to be singular, and how often.
const RETRY_FACTOR: f32 = 10.0;
const TRIES: i32 = 4;
/// Each column is also damped by this share of its own diagonal entry. Columns with huge activations are
/// nearly copies of each other, and f32 could not tell them apart without it.
const OWN_SHARE: f32 = 0.001;
/// Columns that are rounded without a matrix product between them.
const LEAF_COLUMNS: usize = 16;
const BAND_ROWS: usize = 8;

/// Damping keeps feedback from fitting the accidents of the text, which grow with the columns that it has for each
/// token. A tied embedding is also looked up, where feedback only adds to the error, so it is damped more.
pub fn damping(hessian: &Hessian, is_looked_up: bool) -> f32 {
    (if is_looked_up { 0.25 } else { 0.1 }) + 3.0 * hessian.lower.rows() as f32 / hessian.effective_tokens
}

/// The factored Hessian of one matrix's inputs.
pub struct ErrorFeedback {
    /// The columns, the least important first. Rounding starts at the other end.
    order: Vec<usize>,
    /// `L` in that order, each column divided by its diagonal.
    lower: Matrix,
    /// In that order, what an error in a column costs with feedback, and without.
    pivots: Vec<f32>,
    diagonal: Vec<f32>,
}

impl ErrorFeedback {
    /// `hessian` is a lower triangle, and `damping` a share of its median diagonal. None if no damping helps.
    pub fn new(hessian: MatRef<'_, f32>, damping: f32) -> Option<Self> {
        let size = hessian.nrows();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| hessian[(a, a)].total_cmp(&hessian[(b, b)]));
        let diagonal: Vec<_> = order.iter().map(|&column| hessian[(column, column)]).collect();
        let typical = median(&diagonal).max(diagonal[size - 1] * 1e-12);

        let mut lower = Matrix::zeros(size, size);
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(size, Par::rayon(0), Default::default()));
        let factors = |boost: f32| {
            lower.par_columns_mut().enumerate().for_each(|(j, column)| {
                for i in j..size {
                    column[i] = hessian[(order[i].max(order[j]), order[i].min(order[j]))];
                }
                column[j] += boost * (damping * typical + OWN_SHARE * diagonal[j]);
            });
            let stack = MemStack::new(&mut scratch);
            cholesky_in_place(lower.view_mut(), Default::default(), Par::rayon(0), stack, Default::default()).is_ok()
                && (0..size).all(|j| lower.column(j)[j].is_normal())
        };
        (0..TRIES).map(|attempt| RETRY_FACTOR.powi(attempt)).any(factors).then_some(())?;

        let pivots = (0..size).map(|j| lower.column(j)[j].powi(2)).collect();
        for j in 0..size {
            let inverse = lower.column(j)[j].recip();
            lower.column_mut(j)[j..].iter_mut().for_each(|value| *value *= inverse);
        }
        Some(Self { order, lower, pivots, diagonal })
    }

    /// The Hessian of inputs that are rotated as the grid rotates weights. Takes and gives a lower triangle.
    pub fn rotated(hessian: MatRef<'_, f32>, grid: &ScalarGrid) -> Mat<f32> {
        let size = hessian.nrows();
        let mut rotated = Mat::from_fn(size, size, |i, j| hessian[(i.max(j), i.min(j))]);
        for _side in 0..2 {
            (0..size).for_each(|j| grid.rotate(rotated.col_as_slice_mut(j)));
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
    pub fn recode(&self, grid: &ScalarGrid, weights: &[f32], blocks: &mut [u8]) -> Result<Vec<f32>, CodecError> {
        let columns = self.order.len();
        let rows = weights.len() / columns;
        let mut weights = weights.to_vec();
        grid.rotate(&mut weights);
        let lines = grid.lines(blocks)?;

        let groups = columns / GROUP;
        let mut ordered = Matrix::zeros(rows, columns);
        // A few rows at a time, so that both sides stay in the cache.
        for (band, weights) in weights.chunks(BAND_ROWS * columns).enumerate() {
            for (j, &column) in self.order.iter().enumerate() {
                let places = &mut ordered.column_mut(j)[band * BAND_ROWS..];
                places
                    .iter_mut()
                    .zip(weights[column..].iter().step_by(columns))
                    .for_each(|(place, weight)| *place = *weight);
            }
        }
        let mut panel = Panel {
            feedback: self,
            grid,
            lines: (0..groups * rows).map(|index| lines[index % rows * groups + index / rows]).collect(),
            errors: ordered,
            pull: Matrix::zeros(rows, columns),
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
                grid.set_codes(blocks, &codes);
            }
            with.min(2.0 * without)
        };
        Ok(blocks.chunks_mut(row_bytes).zip(&panel.losses).enumerate().map(finish).collect())
    }
}

/// Some rows while they are rounded, held a column after another in the order of the factor.
struct Panel<'a> {
    feedback: &'a ErrorFeedback,
    grid: &'a ScalarGrid,
    /// A group of the matrix's columns after another.
    lines: Vec<Line>,
    /// The weights, until they are rounded; then what that took off them.
    errors: Matrix,
    /// What the errors so far add to each weight.
    pull: Matrix,
    codes: Vec<u8>,
    /// For each row, with feedback and without.
    losses: Vec<(f32, f32)>,
}

impl Panel<'_> {
    /// Halving the range leaves nearly all the work to large matrix products.
    fn round(&mut self, columns: Range<usize>) {
        let lower = self.feedback.lower.view();
        if columns.len() > LEAF_COLUMNS {
            let middle = columns.start + (columns.len() / 2).next_multiple_of(LEAF_COLUMNS);
            let (later, first) = (columns.start..middle, middle..columns.end);
            self.round(first.clone());
            let (errors, shares) = (self.errors.view().get(.., first.clone()), lower.get(first, later.clone()));
            matmul(self.pull.view_mut().get_mut(.., later.clone()), Accum::Add, errors, shares, 1.0, Par::Seq);
            return self.round(later);
        }
        for column in columns.clone().rev() {
            for done in column + 1..columns.end {
                let (errors, share) = (self.errors.column(done), lower[(done, column)]);
                self.pull.column_mut(column).iter_mut().zip(errors).for_each(|(pull, error)| *pull += share * error);
            }
            self.round_column(column);
        }
    }

    fn round_column(&mut self, column: usize) {
        let ErrorFeedback { order, pivots, diagonal, .. } = self.feedback;
        let rows = self.losses.len();
        let (lines, codes) =
            (&self.lines[order[column] / GROUP * rows..][..rows], &mut self.codes[column * rows..][..rows]);
        let (errors, pull) = (self.errors.column_mut(column), self.pull.column(column));
        for row in 0..rows {
            let (weight, target) = (errors[row], errors[row] + pull[row]);
            let ((value, code), (plain, _)) =
                (self.grid.nearest(lines[row], target), self.grid.nearest(lines[row], weight));
            (errors[row], codes[row]) = (weight - value, code);
            self.losses[row].0 += pivots[column] * (target - value).powi(2);
            self.losses[row].1 += diagonal[column].max(pivots[column]) * (weight - plain).powi(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::format::sample::gaussian;
    use crate::format::{Effort, Format, registry};

    const COLUMNS: usize = 256;
    const ROWS: usize = 24;

    fn random(rng: &mut Rng, rows: usize, columns: usize) -> Mat<f32> {
        MatRef::from_column_major_slice(&gaussian(rng, rows * columns, 1.0), rows, columns).to_owned()
    }

    /// The output error with feedback over that without, on inputs that the Hessian did not come from. Inputs are noise,
    /// plus `shared` directions that all columns have in common.
    fn held_out_ratio(format: &'static Format, shared: usize, tokens: usize) -> f32 {
        let rng = &mut Rng::with_seed(1);
        let directions = random(rng, COLUMNS, shared);
        let mut inputs = |tokens| &directions * random(rng, shared, tokens) + random(rng, COLUMNS, tokens);
        let (seen, unseen) = (inputs(tokens), inputs(1000));
        let mut hessian = Hessian { lower: Matrix::zeros(COLUMNS, COLUMNS), effective_tokens: tokens as f32 };
        hessian.lower.view_mut().copy_from(&seen * seen.transpose());
        let grid = ScalarGrid::of(format).unwrap();
        let rotated = ErrorFeedback::rotated(hessian.lower.view(), &grid);
        let feedback = ErrorFeedback::new(rotated.as_ref(), damping(&hessian, false)).unwrap();

        let weights = gaussian(rng, ROWS * COLUMNS, 0.02);
        let output_error = |blocks: &[u8]| {
            let mut errors = vec![0.0; weights.len()];
            format.decode(blocks, &mut errors).unwrap();
            errors.iter_mut().zip(&weights).for_each(|(error, weight)| *error -= weight);
            (MatRef::from_row_major_slice(&errors, ROWS, COLUMNS) * &unseen).squared_norm_l2()
        };
        let mut blocks = vec![0; format.bytes_for(weights.len())];
        format.encode(&weights, None, Effort::Normal, &mut blocks).unwrap();
        let without = output_error(&blocks);
        feedback.recode(&grid, &weights, &mut blocks).unwrap();
        output_error(&blocks) / without
    }

    #[test]
    fn every_quantized_format_gains_on_unseen_inputs() {
        for format in Format::all().filter(|format| format.can_encode() && format.is_quantized()) {
            // With one or two bits, most of the corrections are clipped.
            let (ratio, bound) =
                (held_out_ratio(format, 16, 2000), if format.bits_per_weight() < 2.5 { 0.7 } else { 0.4 });
            assert!(ratio < bound, "{format}: {ratio}");
        }
    }

    #[test]
    fn damping_keeps_it_from_fitting_the_accidents_of_a_short_text() {
        for tokens in [32, 256, 2000] {
            let ratio = held_out_ratio(&registry::Q4_0, 0, tokens);
            assert!((0.98..1.1).contains(&ratio), "{tokens} tokens: {ratio}");
        }
    }

    #[test]
    fn inputs_that_are_zero_or_not_finite_give_no_feedback() {
        for value in [0.0, f32::NAN, f32::INFINITY] {
            assert!(ErrorFeedback::new(Mat::full(32, 32, value).as_ref(), 0.1).is_none(), "{value}");
        }
    }
}

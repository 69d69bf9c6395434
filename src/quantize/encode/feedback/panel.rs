//! Passing each column's errors on to those still to be rounded.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::factor::ErrorFeedback;
use crate::forward::cpu::Matrix;

/// Columns that are rounded without a matrix product between them.
const LEAF_COLUMNS: usize = 16;
const BAND_ROWS: usize = 8;

/// Of one row, with feedback and without.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub with: f32,
    pub without: f32,
}

/// Some rows while they are rounded, held a column after another in the order of the factor.
pub struct Panel<'a> {
    feedback: &'a ErrorFeedback,
    /// The weights, until they are rounded; then what that took off them.
    pub errors: Matrix,
    /// What the errors so far add to each weight.
    pub pull: Matrix,
    pub losses: Vec<Losses>,
}

impl<'a> Panel<'a> {
    /// Rounds whole rows, by calling `round_run` with the first of each `run` columns once their pull is known.
    pub fn round(
        feedback: &'a ErrorFeedback,
        weights: &[f32],
        run: usize,
        mut round_run: impl FnMut(&mut Self, usize),
    ) -> Vec<Losses> {
        let (rows, columns) = (weights.len() / feedback.order.len(), feedback.order.len());
        let mut errors = Matrix::zeros(rows, columns);
        // A few rows at a time, so that both sides stay in the cache.
        for (band, weights) in weights.chunks(BAND_ROWS * columns).enumerate() {
            for (j, &column) in feedback.order.iter().enumerate() {
                let places = errors.column_mut(j)[band * BAND_ROWS..].iter_mut();
                places.zip(weights[column..].iter().step_by(columns)).for_each(|(place, weight)| *place = *weight);
            }
        }
        let mut panel =
            Self { feedback, errors, pull: Matrix::zeros(rows, columns), losses: vec![Losses::default(); rows] };
        panel.round_range(0..columns, run, &mut round_run);
        panel.losses
    }

    /// Halving the range leaves nearly all the work to large matrix products.
    fn round_range(&mut self, columns: Range<usize>, run: usize, round_run: &mut impl FnMut(&mut Self, usize)) {
        let lower = self.feedback.lower.view();
        if columns.len() > LEAF_COLUMNS {
            let middle = columns.start + (columns.len() / 2).next_multiple_of(LEAF_COLUMNS);
            let (later, first) = (columns.start..middle, middle..columns.end);
            self.round_range(first.clone(), run, round_run);
            let (errors, shares) = (self.errors.view().get(.., first.clone()), lower.get(first, later.clone()));
            matmul(self.pull.view_mut().get_mut(.., later.clone()), Accum::Add, errors, shares, 1.0, Par::Seq);
            return self.round_range(later, run, round_run);
        }
        for first in columns.clone().step_by(run).rev() {
            for column in first..first + run {
                for done in first + run..columns.end {
                    let (pull, share) = (self.pull.column_mut(column), lower[(done, column)]);
                    pull.iter_mut().zip(self.errors.column(done)).for_each(|(pull, error)| *pull += share * error);
                }
            }
            round_run(self, first);
        }
    }
}

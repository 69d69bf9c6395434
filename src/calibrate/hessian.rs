//! The mean of `x * x^T` over the inputs `x` of a matrix: the Hessian of its squared output error.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::forward::cpu::Matrix;
use crate::forward::{Place, Shaped, TrainingBackend, View, strips};

/// Columns that are added up in one matrix, which must fit a GPU's binding.
pub const SUM_STRIP: usize = 2048;
const MIRROR_TILE: usize = 64;

pub struct Hessian {
    pub values: Matrix,
    /// How many tokens of equal weight would give as good an estimate.
    pub effective_tokens: f32,
}

/// The lower triangle of a Hessian that is being added up, in strips of columns.
pub struct Sum<M>(Vec<(Range<usize>, M)>);

impl<M: Shaped> Sum<M> {
    pub fn zeros(backend: &impl TrainingBackend<Matrix = M>, width: usize, strip_columns: usize) -> Self {
        let strip = |columns: Range<usize>| (columns.clone(), backend.zeros(width - columns.start, columns.len()));
        Self(strips(width, strip_columns).map(strip).collect())
    }

    pub fn add(&mut self, backend: &impl TrainingBackend<Matrix = M>, inputs: View<'_, M>, scale: f32) {
        let (first, end) = (inputs.rows.start, inputs.rows.end);
        for (columns, strip) in &mut self.0 {
            let from = |last: usize| View { rows: first + columns.start..last, ..inputs.clone() };
            let factors = [from(end), from(first + columns.end).transposed()];
            backend.add_fast_product(factors, scale, strip, Place::Lower);
        }
    }

    pub fn finish(self, backend: &impl TrainingBackend<Matrix = M>, effective_tokens: f32) -> Result<Hessian> {
        let width = self.0.last().map_or(0, |(columns, _)| columns.end);
        let mut values = Matrix::zeros(width, width);
        for (columns, strip) in self.0 {
            backend.download(&strip, values.view_mut().get_mut(columns.start.., columns))?;
        }
        for columns in strips(width, MIRROR_TILE) {
            let (left, mut right) = values.view_mut().split_at_col_mut(columns.start);
            let (from, to) =
                (left.as_ref().get(columns.clone(), ..), right.as_mut().get_mut(..columns.start, ..columns.len()));
            let tiles = to.par_row_chunks_mut(MIRROR_TILE).zip(from.par_col_chunks(MIRROR_TILE));
            tiles.for_each(|(mut to, from)| to.copy_from(from.transpose()));
            for (i, j) in (0..columns.len()).flat_map(|j| (0..j).map(move |i| (i, j))) {
                right[(columns.start + i, j)] = right[(columns.start + j, i)];
            }
        }
        Ok(Hessian { values, effective_tokens })
    }
}

impl Hessian {
    pub fn diagonal(&self) -> Vec<f32> {
        self.values.view().diagonal().column_vector().iter().copied().collect()
    }

    /// As a share of the median diagonal. It keeps feedback from fitting the accidents of the text, which grow with the
    /// columns that it has for each token. A tied embedding is also looked up, where feedback only adds to the error, so it
    /// is damped more.
    pub fn damping(&self, is_looked_up: bool) -> f32 {
        (if is_looked_up { 0.25 } else { 0.1 }) + 3.0 * self.values.rows() as f32 / self.effective_tokens
    }

    pub(super) fn scale(&mut self, factor: f32) {
        self.values.par_columns_mut().for_each(|column| column.iter_mut().for_each(|value| *value *= factor));
    }

    /// Moves it towards `prior`, which counts as `prior_tokens` tokens. Returns the share that it keeps.
    pub(super) fn blend(&mut self, prior: &Self, prior_tokens: f32) -> f32 {
        let own = self.effective_tokens / (self.effective_tokens + prior_tokens);
        self.values.par_columns_mut().enumerate().for_each(|(j, column)| {
            let pairs = column.iter_mut().zip(prior.values.column(j));
            pairs.for_each(|(value, prior)| *value = own * *value + (1.0 - own) * prior);
        });
        // The variances of the two estimates add, each by the square of its share.
        let own_variance = own / (self.effective_tokens + prior_tokens);
        self.effective_tokens = (own_variance + (1.0 - own).powi(2) / prior.effective_tokens).recip();
        own
    }

    /// Inputs that are uncorrelated and all of this one's mean size, or of size 1 if it has seen none.
    pub(super) fn isotropic(&self, effective_tokens: f32) -> Self {
        let width = self.values.rows();
        let mean = Some(self.diagonal().iter().sum::<f32>() / width as f32).filter(|mean| *mean > 0.0).unwrap_or(1.0);
        Self::uncorrelated(width, mean, effective_tokens)
    }

    pub fn uncorrelated(width: usize, mean_square: f32, effective_tokens: f32) -> Self {
        let mut values = Matrix::zeros(width, width);
        values.view_mut().diagonal_mut().column_vector_mut().fill(mean_square);
        Self { values, effective_tokens }
    }
}

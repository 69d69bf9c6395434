//! The mean of `x * x^T` over the inputs `x` of a matrix: the Hessian of its squared output error.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, ColRef, MatRef, Par};
use rayon::prelude::*;

use crate::forward::cpu::{Matrix, Pool};

/// Rows that are transposed together: a cache line.
const TILE: usize = 16;

pub struct Hessian {
    /// Only the lower triangle is filled.
    pub lower: Matrix,
    /// How many tokens of equal weight would give as good an estimate.
    pub effective_tokens: f32,
}

impl Hessian {
    pub(super) fn zeros(width: usize) -> Self {
        Self { lower: Matrix::zeros(width, width), effective_tokens: 0.0 }
    }

    pub fn diagonal(&self) -> Vec<f32> {
        self.lower.view().diagonal().column_vector().iter().copied().collect()
    }

    /// Adds each column of `inputs`, times `scale` and its weight. `squares` gets their squares, times `scale` alone.
    pub(super) fn add(
        &mut self,
        inputs: MatRef<'_, f32>,
        weights: &[f32],
        scale: f32,
        squares: &mut [f32],
        pool: &Pool,
    ) {
        // The product is twice as fast when its right side has the tokens next to each other.
        let mut transposed = pool.take(inputs.ncols(), inputs.nrows());
        transposed.matrix.view_mut().par_col_chunks_mut(TILE).zip(inputs.par_row_chunks(TILE)).for_each(
            |(mut out, rows)| {
                for (token, values) in rows.col_iter().enumerate() {
                    out.as_mut().row_mut(token).iter_mut().zip(values.iter()).for_each(|(out, value)| *out = *value);
                }
            },
        );
        transposed.par_tokens_mut().zip(squares).for_each(|(input, square)| {
            *square += scale * ColRef::from_slice(input).squared_norm_l2();
            input.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
        });
        let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        matmul(
            self.lower.view_mut(),
            lower,
            Accum::Add,
            inputs,
            whole,
            transposed.matrix.view(),
            whole,
            scale,
            Par::rayon(0),
        );
    }

    pub(super) fn scale(&mut self, factor: f32) {
        (0..self.lower.rows()).for_each(|j| self.lower.column_mut(j).iter_mut().for_each(|value| *value *= factor));
    }

    /// Moves it towards `prior`, which counts as `prior_tokens` tokens.
    pub(super) fn blend(&mut self, prior: &Self, prior_tokens: f32) {
        let own = self.effective_tokens / (self.effective_tokens + prior_tokens);
        for j in 0..self.lower.rows() {
            let pairs = self.lower.column_mut(j).iter_mut().zip(prior.lower.column(j));
            pairs.for_each(|(value, prior)| *value = own * *value + (1.0 - own) * prior);
        }
        // The variances of the two estimates add, each by the square of its share.
        let own_variance = own / (self.effective_tokens + prior_tokens);
        self.effective_tokens = (own_variance + (1.0 - own).powi(2) / prior.effective_tokens).recip();
    }

    /// Inputs that are uncorrelated and all of this one's mean size, or of size 1 if it has seen none.
    pub(super) fn isotropic(&self, effective_tokens: f32) -> Self {
        let width = self.lower.rows();
        let mean = Some(self.diagonal().iter().sum::<f32>() / width as f32).filter(|mean| *mean > 0.0).unwrap_or(1.0);
        let mut lower = Matrix::zeros(width, width);
        lower.view_mut().diagonal_mut().column_vector_mut().fill(mean);
        Self { lower, effective_tokens }
    }
}

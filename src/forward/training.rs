//! What calibrating and distilling ask of a backend, beside running a model: linear algebra, and the adjoints of its ops.

use std::ops::Range;

use super::backend::Backend;
use super::view::{Place, Shaped, View};
use crate::arch::{Activation, Heads, Linear, Norm, Scoring};
use crate::error::Result;

pub trait TrainingBackend: Backend + Sized {
    /// How much it can spare for activations that would otherwise be computed twice.
    fn spare_bytes(&self) -> usize;

    /// Whether the CPU could do other work while it waits for this backend.
    fn leaves_the_cpu_free(&self) -> bool;

    /// One with the same matrices and weights, that rounds the inputs of quantized weights to 8 bits, as llama.cpp does.
    fn rounding_inputs(&self) -> Self;

    /// The same, that keeps matrices loaded if there is room for so many bytes, until this one releases them.
    fn keeping_weights(&self, bytes: u64) -> Self;

    /// Adds `scale * left * right`, all in f32.
    fn add_product(&self, factors: [View<'_, Self::Matrix>; 2], scale: f32, sums: &mut Self::Matrix, place: Place);

    /// The same, with the factors in f16 if that is how it multiplies by weights.
    fn add_fast_product(
        &self,
        factors: [View<'_, Self::Matrix>; 2],
        scale: f32,
        sums: &mut Self::Matrix,
        place: Place,
    ) {
        self.add_product(factors, scale, sums, place);
    }

    /// Cuts the columns of both into as many runs as `sums` has rows, and adds the runs' dot products from column `first` on.
    fn add_dots(&self, factors: [View<'_, Self::Matrix>; 2], sums: &mut Self::Matrix, first: usize);

    /// To 255 steps, in blocks of 32 or 256.
    fn round_to_int8(&self, values: &Self::Matrix, block: usize) -> Self::Matrix;

    /// A column for each of these rows, which count from its first.
    fn decode(&self, linear: &Linear, rows: Range<usize>) -> Result<Self::Matrix>;

    /// Of each column.
    fn softmax(&self, logits: Self::Matrix) -> Self::Matrix;

    /// For each column of probabilities, a random gradient by its logits whose covariance is the Fisher information. That of the
    /// cross-entropy against a drawn label is one too, but has far heavier tails. Each column's seed is one more than the last's.
    fn draw_gradients(&self, probabilities: Self::Matrix, seed: u32) -> Self::Matrix;

    /// From the gradient by [`Backend::norm`]'s result to that by its inputs.
    fn norm_adjoint(&self, norm: &Norm, inputs: &Self::Matrix, gradient: Self::Matrix) -> Result<Self::Matrix>;

    /// Replaces the inputs of [`Backend::activate`] with the gradients by them.
    fn activate_adjoint(
        &self,
        activation: Activation,
        up: &mut Self::Matrix,
        gate: Option<&mut Self::Matrix>,
        gradient: &Self::Matrix,
    );

    /// Adds a gradient to `part` of each run of `period` sums.
    fn select_adjoint(&self, gradient: &Self::Matrix, period: usize, part: Range<usize>, sums: &mut Self::Matrix);

    /// By the queries, the keys and the values.
    fn attend_adjoint(
        &self,
        heads: Heads,
        scoring: &Scoring,
        inputs: [&Self::Matrix; 3],
        chunk_length: usize,
        gradient: &Self::Matrix,
    ) -> Result<[Self::Matrix; 3]>;

    fn product(&self, [left, right]: [View<'_, Self::Matrix>; 2]) -> Self::Matrix {
        let mut product = self.zeros(left.shape().0, right.shape().1);
        self.add_product([left, right], 1.0, &mut product, Place::Row(0));
        product
    }

    fn fast_product(&self, [left, right]: [View<'_, Self::Matrix>; 2]) -> Self::Matrix {
        let mut product = self.zeros(left.shape().0, right.shape().1);
        self.add_fast_product([left, right], 1.0, &mut product, Place::Row(0));
        product
    }

    /// One row, with the dot product of each pair of columns.
    fn dots(&self, factors: [View<'_, Self::Matrix>; 2]) -> Self::Matrix {
        let mut sums = self.zeros(1, factors[0].shape().1);
        self.add_dots(factors, &mut sums, 0);
        sums
    }

    /// For each column, the sum of its squares.
    fn squares(&self, of: View<'_, Self::Matrix>) -> Result<Vec<f32>> {
        self.to_vec(&self.dots([of.clone(), of]))
    }

    /// The columns of them all.
    fn side_by_side(&self, parts: &[Self::Matrix]) -> Self::Matrix {
        let (mut all, mut column) = (self.zeros(parts[0].rows(), parts.iter().map(Shaped::columns).sum()), 0);
        for part in parts {
            self.copy_to(part.whole(), &mut all, (0, column));
            column += part.columns();
        }
        all
    }

    /// Adds to a block of `sums`, from this row and column on.
    fn add_at(&self, values: &Self::Matrix, sums: &mut Self::Matrix, (row, column): (usize, usize)) {
        let mut block = self.copy(sums.block(row..row + values.rows(), column..column + values.columns()));
        self.add(values, 1.0, &mut block);
        self.copy_to(block.whole(), sums, (row, column));
    }
}

//! The CPU as a [`TrainingBackend`].

use std::ops::Range;

use rayon::prelude::*;

use super::linear::PIECE_WEIGHTS;
use super::{Activations, Cpu, Products, SPARE_BYTES, adjoints, kernels, products};
use crate::arch::{Activation, Heads, Linear, Norm, Scoring};
use crate::error::{Error, Result};
use crate::forward::training::TrainingBackend;
use crate::forward::view::{Place, View};

impl TrainingBackend for Cpu {
    fn spare_bytes(&self) -> usize {
        SPARE_BYTES
    }

    fn leaves_the_cpu_free(&self) -> bool {
        false
    }

    fn rounding_inputs(&self) -> Self {
        Self { products: Products::InIntegers, ..self.clone() }
    }

    /// It only maps them, which is not worth keeping.
    fn keeping_weights(&self, _: u64) -> Self {
        self.clone()
    }

    fn add_product(&self, factors: [View<'_, Activations>; 2], scale: f32, sums: &mut Activations, place: Place) {
        products::add(factors.map(|factor| factor.get()), scale, sums.matrix.view_mut(), place, &self.pool);
    }

    fn add_dots(&self, factors: [View<'_, Activations>; 2], sums: &mut Activations, first: usize) {
        let columns = factors[0].shape().1;
        products::add_dots(factors.map(|factor| factor.get()), sums.matrix.view_mut().subcols_mut(first, columns));
    }

    fn round_to_int8(&self, values: &Activations, block: usize) -> Activations {
        self.map_runs(values, block, kernels::round_to_int8)
    }

    fn decode(&self, linear: &Linear, rows: Range<usize>) -> Result<Activations> {
        let (weights, width) = (self.loaded(&linear.weight)?, linear.inputs());
        let (mut decoded, each) = (self.pool.take(width, rows.len()), (PIECE_WEIGHTS / width).max(1));
        let pieces = decoded.par_tokens_mut().chunks(each).enumerate();
        pieces.try_for_each_init(<(Vec<f32>, Vec<u8>)>::default, |(floats, buffer), (index, piece)| {
            floats.resize(piece.len() * width, 0.0);
            weights.decode(((linear.rows.start + rows.start + index * each) * width) as u64, floats, buffer)?;
            piece.into_iter().zip(floats.chunks(width)).for_each(|(row, floats)| row.copy_from_slice(floats));
            Ok::<_, Error>(())
        })?;
        Ok(decoded)
    }

    fn softmax(&self, mut logits: Activations) -> Activations {
        logits.par_tokens_mut().for_each(|logits| kernels::softmax(logits, None));
        logits
    }

    fn draw_gradients(&self, mut probabilities: Activations, seed: u32) -> Activations {
        probabilities.par_tokens_mut().enumerate().for_each(|(column, probabilities)| {
            let seed = seed.wrapping_add(column as u32);
            let roots = Vec::from_iter(probabilities.iter().zip(0..).map(|(p, row)| random_sign(seed, row) * p.sqrt()));
            let sum = kernels::lanewise(&roots, 0.0, |sum, root| sum + root);
            probabilities.iter_mut().zip(roots).for_each(|(p, root)| *p = root - *p * sum);
        });
        probabilities
    }

    fn norm_adjoint(&self, norm: &Norm, inputs: &Activations, gradient: Activations) -> Result<Activations> {
        adjoints::norm(norm, inputs, gradient)
    }

    fn activate_adjoint(
        &self,
        activation: Activation,
        up: &mut Activations,
        gate: Option<&mut Activations>,
        gradient: &Activations,
    ) {
        match gate {
            Some(gate) => adjoints::gated(activation, [up, gate], gradient),
            None => adjoints::activate(activation, up, gradient),
        }
    }

    fn select_adjoint(&self, gradient: &Activations, period: usize, part: Range<usize>, sums: &mut Activations) {
        sums.par_tokens_mut().enumerate().for_each(|(token, sums)| {
            for (run, gradient) in sums.chunks_mut(period).zip(gradient.token(token).chunks(part.len())) {
                super::add_scaled(&mut run[part.clone()], gradient, 1.0);
            }
        });
    }

    fn attend_adjoint(
        &self,
        heads: Heads,
        scoring: &Scoring,
        inputs: [&Activations; 3],
        chunk_length: usize,
        gradient: &Activations,
    ) -> Result<[Activations; 3]> {
        adjoints::attend(heads, scoring, inputs, chunk_length, gradient)
    }
}

/// As `draw_gradients.wgsl` has it.
fn random_sign(seed: u32, row: u32) -> f32 {
    let mut hash = seed.wrapping_mul(0x9e37_79b9) ^ row.wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 16).wrapping_mul(0x7feb_352d);
    hash = (hash ^ hash >> 15).wrapping_mul(0x846c_a68b);
    if hash >> 31 == 1 { -1.0 } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use faer::{Mat, MatRef};

    use super::*;
    use crate::forward::Backend;

    #[test]
    fn drawn_gradients_have_the_fisher_information_as_their_covariance() {
        let (cpu, p, draws) = (Cpu::default(), [0.6f32, 0.25, 0.1, 0.05], 20_000);
        let drawn = cpu.draw_gradients(cpu.upload(MatRef::from_column_major_slice(&p.repeat(draws), 4, draws)), 7);
        let covariance = drawn.matrix.view() * drawn.matrix.view().transpose() / draws as f64;
        let information = Mat::from_fn(4, 4, |i, j| f32::from(i == j) * p[i] - p[i] * p[j]);
        assert!((covariance - information).norm_max() < 0.005);
    }
}

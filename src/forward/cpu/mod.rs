//! The forward pass's arithmetic on the CPU, in f32. Weights are decoded as they are needed, and never all held.

mod activations;
mod kernels;
mod matrix;
mod ordered;

use std::sync::Mutex;

pub use activations::{Activations, Pool};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatRef, Par};
pub use kernels::softmax;
pub use matrix::Matrix;
use rayon::prelude::*;

use super::backend::Backend;
use super::cache::CacheCodec;
use crate::arch::{Activation, Attention, Embedding, Linear, Norm, Rope};
use crate::error::Result;
use crate::model::Tensor;
use crate::model::reader::Reader;

/// How much of a matrix is held as floats at once, and how much of that a thread decodes at a time.
const SLAB_WEIGHTS: usize = 1 << 24;
const PIECE_WEIGHTS: usize = 1 << 18;

#[derive(Default)]
pub struct Cpu {
    pool: Pool,
    slab: Mutex<Vec<f32>>,
    is_reproducible: bool,
    rounds_inputs: bool,
}

impl Cpu {
    /// Its results have the same bits on every CPU and thread count. It suits a few hundred tokens.
    pub fn reproducible() -> Self {
        Self { is_reproducible: true, ..Self::default() }
    }

    /// It rounds the inputs of quantized matrices to 8 bits, as llama.cpp does on a CPU.
    pub fn rounding_inputs() -> Self {
        Self { rounds_inputs: true, ..Self::default() }
    }

    /// A copy, with `change` applied to each run of `length` values.
    fn map_runs(&self, inputs: &Activations, length: usize, change: impl Fn(&mut [f32]) + Sync) -> Activations {
        let mut out = self.pool.take(inputs.width, inputs.tokens);
        out.par_tokens_mut().enumerate().for_each(|(token, values)| {
            values.copy_from_slice(inputs.token(token));
            values.chunks_mut(length).for_each(&change);
        });
        out
    }

    fn add_product(&self, linear: &Linear, inputs: &Activations, scale: f32, sums: &mut Activations) -> Result<()> {
        let (columns, rows) = (linear.inputs(), linear.outputs());
        let (slab_rows, mut slab) =
            ((SLAB_WEIGHTS / columns).max(1), self.slab.lock().expect("nothing panics with it"));
        for first in (0..rows).step_by(slab_rows) {
            let count = slab_rows.min(rows - first);
            if slab.len() < count * columns {
                slab.resize(count * columns, 0.0);
            }
            let slab = &mut slab[..count * columns];
            slab.par_chunks_mut(PIECE_WEIGHTS).enumerate().try_for_each_init(
                Reader::default,
                |reader, (index, piece)| {
                    let start = ((linear.rows.start + first) * columns + index * PIECE_WEIGHTS) as u64;
                    let weights = reader.decode_finite(&linear.weight, &(start..start + piece.len() as u64));
                    weights.map(|weights| piece.copy_from_slice(weights))
                },
            )?;
            let (part, weights) =
                (sums.matrix.view_mut().subrows_mut(first, count), MatRef::from_row_major_slice(slab, count, columns));
            matmul(part, Accum::Add, weights, inputs.matrix.view(), scale, Par::rayon(0));
        }
        Ok(())
    }
}

impl Backend for Cpu {
    type Activations = Activations;

    fn embed(&self, embedding: &Embedding, tokens: &[u32], chunk_length: usize) -> Result<Activations> {
        let width = embedding.tokens.row_length() as usize;
        let row = |index: usize| (index * width) as u64..((index + 1) * width) as u64;
        let (mut reader, mut out) = (Reader::default(), self.pool.take(width, tokens.len()));
        for (index, &token) in tokens.iter().enumerate() {
            let values = out.token_mut(index);
            let weights = reader.decode_finite(&embedding.tokens, &row(token as usize))?;
            values.iter_mut().zip(weights).for_each(|(value, weight)| *value = weight * embedding.scale);
            if let Some(positions) = &embedding.positions {
                add_scaled(values, reader.decode_finite(positions, &row(index % chunk_length))?, 1.0);
            }
        }
        Ok(out)
    }

    fn norm(&self, norm: &Norm, inputs: &Activations) -> Result<Activations> {
        let (gains, biases) = (norm.gain.to_vec()?, values_or_none(&norm.bias)?);
        Ok(self.map_runs(inputs, gains.len(), |values| kernels::normalise(norm, values, &gains, &biases)))
    }

    fn linear(&self, linear: &Linear, inputs: &Activations, scale: f32) -> Result<Activations> {
        let mut out = self.pool.take(linear.outputs(), inputs.tokens);
        out.par_tokens_mut().for_each(|token| token.fill(0.0));
        self.add_linear(linear, inputs, scale, &mut out).map(|()| out)
    }

    fn add_linear(&self, linear: &Linear, inputs: &Activations, scale: f32, sums: &mut Activations) -> Result<()> {
        // No runtime that qtool was compared with multiplies by a rotated format, so its inputs are left as they are.
        let format = linear.weight.format();
        let block = format.input_block().filter(|_| self.rounds_inputs && format.rotate_input.is_none());
        let rounded = block.map(|block| self.map_runs(inputs, block, kernels::round_to_int8));
        let inputs = rounded.as_ref().unwrap_or(inputs);
        if self.is_reproducible {
            ordered::add_product(linear, inputs, scale, sums)?;
        } else {
            self.add_product(linear, inputs, scale, sums)?;
        }
        if let Some(biases) = values_or_none(&linear.bias)?.get(linear.rows.clone()) {
            sums.par_tokens_mut().for_each(|token| add_scaled(token, biases, scale));
        }
        Ok(())
    }

    fn rope(&self, rope: &Rope, head_width: usize, heads: [&mut Activations; 2], chunk_length: usize) -> Result<()> {
        let factors = values_or_none(&rope.factors)?;
        // The system's own functions differ between platforms in their last bit.
        let frequency = |pair: usize| {
            let unscaled = libm::powf(rope.base, -2.0 * pair as f32 / head_width as f32);
            unscaled / factors.get(pair).unwrap_or(&1.0) / rope.linear_scale
        };
        let frequencies: Vec<_> = (0..head_width / 2).map(frequency).collect();
        let turns_at =
            |position: usize| frequencies.iter().map(move |radians| libm::sincosf(position as f32 * radians));
        let turns: Vec<_> = (0..chunk_length).flat_map(turns_at).collect();
        for heads in heads {
            heads.par_tokens_mut().enumerate().for_each(|(token, values)| {
                let turns = &turns[token % chunk_length * frequencies.len()..][..frequencies.len()];
                kernels::rotate(values, rope.pairing, turns);
            });
        }
        Ok(())
    }

    fn round_trip(&self, codec: CacheCodec, heads: &mut Activations) -> Result<()> {
        heads.par_tokens_mut().try_for_each(|token| codec.round_trip(token))
    }

    fn attend(&self, attention: &Attention, inputs: [Activations; 3], chunk_length: usize) -> Activations {
        let mut mixed = self.pool.take(inputs[0].width, inputs[0].tokens);
        if self.is_reproducible {
            mixed.par_tokens_mut().enumerate().for_each(|(token, mixed)| {
                ordered::attend(attention, &inputs, token - token % chunk_length, token, mixed);
            });
            return mixed;
        }
        mixed.matrix.view_mut().par_col_chunks_mut(chunk_length).enumerate().for_each(|(chunk, mixed)| {
            let inputs = inputs.each_ref().map(|part| part.matrix.view().subcols(chunk * chunk_length, chunk_length));
            kernels::attend(attention, inputs, mixed);
        });
        mixed
    }

    fn activate(&self, activation: Activation, mut up: Activations, gate: Option<Activations>) -> Activations {
        up.par_tokens_mut().enumerate().for_each(|(token, up)| {
            kernels::activate(activation, up, gate.as_ref().map(|gate| gate.token(token)));
        });
        up
    }

    fn gather(&self, batches: &[Activations], tokens: &[usize]) -> Activations {
        let (batch_tokens, mut out) = (batches[0].tokens, self.pool.take(batches[0].width, tokens.len()));
        out.par_tokens_mut().zip(tokens).for_each(|(values, token)| {
            values.copy_from_slice(batches[token / batch_tokens].token(token % batch_tokens))
        });
        out
    }

    fn scatter_add(&self, values: &Activations, tokens: &[usize], weights: &[f32], batches: &mut [Activations]) {
        let batch_tokens = batches[0].tokens;
        for (index, (token, &weight)) in tokens.iter().zip(weights).enumerate() {
            add_scaled(batches[token / batch_tokens].token_mut(token % batch_tokens), values.token(index), weight);
        }
    }

    fn to_vec(&self, values: &Activations) -> Vec<f32> {
        (0..values.tokens).flat_map(|token| values.token(token)).copied().collect()
    }
}

/// Empty if there is no such tensor.
fn values_or_none(tensor: &Option<Tensor>) -> Result<Vec<f32>> {
    tensor.as_ref().map_or(Ok(Vec::new()), Tensor::to_vec)
}

fn add_scaled(sums: &mut [f32], values: &[f32], scale: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

//! The forward pass's arithmetic on the CPU. Activations are in f32, and weights are never all held decoded.

mod activations;
pub(super) mod adjoints;
mod kernels;
mod linear;
mod matrix;
mod ordered;
mod products;
mod recurrent;
mod scan;
mod training;

use std::ops::Range;
use std::sync::{Arc, Mutex};

pub use activations::Activations;
use activations::Pool;
use faer::{MatMut, MatRef};
use kernels::values_or_none;
pub use kernels::{dot, rope_table, round_to_int8, sigmoid, softmax};
use linear::{FEW_TOKENS, Multiplication};
pub use matrix::{Matrix, copy_columns};
use rayon::prelude::*;
use recurrent::DeltaRule;
pub use scan::Scan;

use super::backend::{Backend, Mask, Positions, RopeTable};
use super::cache_types::CacheCodec;
use super::loaded::LoadedWeights;
use super::view::{Shaped, View};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, Scoring, StateSpace};
use crate::base::lock::locked;
use crate::error::Result;
use crate::format::product::Product;
use crate::format::{Format, simd};
use crate::model::reader::Reader;
use crate::model::{LoadedTensor, Tensor};
use crate::ops::InputPrecision;

const LOOK_UPS_EACH: usize = 64;
const SPARE_BYTES: usize = 1 << 30;

/// Its clones share its memory and its weights.
#[derive(Clone, Default)]
pub struct Cpu {
    pool: Pool,
    weights: Arc<LoadedWeights<LoadedTensor>>,
    slab: Arc<Mutex<Vec<f32>>>,
    is_reproducible: bool,
    products: Products,
}

/// How it multiplies by a quantized matrix.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Products {
    #[default]
    InFloats,
    /// Still in floats, with the inputs rounded as a runtime would.
    OfRoundedInputs,
    /// The same sums, in integers wherever that is faster.
    InIntegers,
    /// Also for rotated formats, whose levels and rotated inputs are then rounded to bytes. No runtime does that, so it suits
    /// writing text, and not measuring a divergence.
    AllInIntegers,
}

impl Cpu {
    /// Its results have the same bits on every CPU and thread count. It suits a few hundred tokens. It needs each
    /// weight once, so it reads them as a conversion does, and maps nothing.
    pub fn reproducible() -> Self {
        Self { is_reproducible: true, ..Self::default() }
    }

    /// A CPU gains nothing from f16, so that stays f32.
    pub fn new(precision: InputPrecision) -> Self {
        Self::with(if precision == InputPrecision::Int8 { Products::InIntegers } else { Products::InFloats })
    }

    pub fn with(products: Products) -> Self {
        Self { products, ..Self::default() }
    }

    pub fn for_generating(&self) -> Self {
        Self { products: if self.rounds_inputs() { Products::AllInIntegers } else { self.products }, ..self.clone() }
    }

    fn rounds_inputs(&self) -> bool {
        self.products != Products::InFloats
    }

    /// A copy of any backend's matrix.
    pub(super) fn fetch<B: Backend>(&self, backend: &B, matrix: &B::Matrix) -> Result<Activations> {
        let mut values = self.zeros(matrix.rows(), matrix.columns());
        backend.download(matrix, values.matrix.view_mut()).map(|()| values)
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

    fn loaded(&self, tensor: &Tensor) -> Result<Arc<LoadedTensor>> {
        self.weights.get(tensor, 0..tensor.weights(), || LoadedTensor::new(tensor))
    }

    /// None where floats are needed to compute what a runtime does, or are faster.
    fn integer_product(&self, format: &Format, tokens: usize) -> Option<Product> {
        let is_allowed = match self.products {
            _ if self.is_reproducible => false,
            Products::InFloats | Products::OfRoundedInputs => false,
            Products::InIntegers => format.rotate_input.is_none(),
            Products::AllInIntegers => true,
        };
        format.product.filter(|_| is_allowed && (tokens <= FEW_TOKENS || Product::beats_floats(simd::level())))
    }
}

impl Backend for Cpu {
    type Matrix = Activations;

    fn input_precision(&self) -> InputPrecision {
        if self.rounds_inputs() { InputPrecision::Int8 } else { InputPrecision::F32 }
    }

    fn release_weights(&self) {
        self.weights.clear();
    }

    /// These are often large and kept for long, so they stay out of the pool.
    fn zeros(&self, rows: usize, columns: usize) -> Activations {
        Pool::default().take(rows, columns)
    }

    fn upload_to(&self, values: MatRef<'_, f32>, to: &mut Activations, first: usize) {
        copy_columns(values, to.matrix.view_mut().subcols_mut(first, values.ncols()));
    }

    fn download(&self, from: &Activations, to: MatMut<'_, f32>) -> Result<()> {
        copy_columns(from.matrix.view(), to);
        Ok(())
    }

    fn copy_to(&self, from: View<'_, Activations>, to: &mut Activations, (row, column): (usize, usize)) {
        let (rows, columns) = from.shape();
        copy_columns(from.get(), to.matrix.view_mut().submatrix_mut(row, column, rows, columns));
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<Activations> {
        let (Range { start, end }, block) = (embedding.columns.clone(), embedding.tokens.format().block_weights());
        let row = |index: usize| {
            let first = index as u64 * embedding.tokens.row_length();
            first + (start - start % block) as u64..first + end.next_multiple_of(block) as u64
        };
        let mut out = self.pool.take(end - start, tokens.len());
        let rows = out.par_tokens_mut().zip(tokens).enumerate().with_min_len(LOOK_UPS_EACH);
        let results = rows.map_init(Reader::default, |reader, (index, (values, &token))| {
            let weights = &reader.decode_finite(&embedding.tokens, &row(token as usize))?[start % block..];
            values.iter_mut().zip(weights).for_each(|(value, weight)| *value = weight * embedding.scale);
            if let Some(table) = &embedding.types {
                add_scaled(values, reader.decode_finite(table, &row(0))?, 1.0);
            }
            if let Some(table) = &embedding.positions {
                add_scaled(values, reader.decode_finite(table, &row(positions.first + index % positions.length))?, 1.0);
            }
            Ok(())
        });
        // In order, so that the first bad weight is the one that is named.
        results.collect::<Vec<Result<()>>>().into_iter().collect::<Result<()>>().map(|()| out)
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
        let (format, whole_scale) = (linear.weight.format(), scale * linear.own_scale()?);
        if let Some(product) = self.integer_product(format, inputs.tokens) {
            let weights = &*self.loaded(&linear.weight)?;
            Multiplication { linear, weights, inputs, scale: whole_scale }.in_integers(product, sums)?;
        } else {
            let block = format.runtime_input_block().filter(|_| self.rounds_inputs());
            let rounded = block.map(|block| self.map_runs(inputs, block, round_to_int8));
            let inputs = rounded.as_ref().unwrap_or(inputs);
            if self.is_reproducible {
                ordered::add_product(linear, inputs, whole_scale, sums)?;
            } else {
                let weights = &*self.loaded(&linear.weight)?;
                Multiplication { linear, weights, inputs, scale: whole_scale }
                    .in_floats(&mut locked(&self.slab), sums)?;
            }
        }
        if let Some(biases) = &linear.bias {
            let biases = biases.values(linear.rows.clone())?;
            sums.par_tokens_mut().for_each(|token| add_scaled(token, &biases, scale));
        }
        Ok(())
    }

    fn add(&self, values: &Activations, scale: f32, sums: &mut Activations) {
        sums.par_tokens_mut().enumerate().for_each(|(token, sums)| add_scaled(sums, values.token(token), scale));
    }

    fn scale(&self, mut values: Activations, factors: &[f32]) -> Activations {
        values.par_tokens_mut().enumerate().for_each(|(token, values)| {
            let factor = factors[token % factors.len()];
            values.iter_mut().for_each(|value| *value *= factor);
        });
        values
    }

    fn select(&self, values: &Activations, period: usize, part: Range<usize>) -> Activations {
        let mut out = self.pool.take(values.width / period * part.len(), values.tokens);
        out.par_tokens_mut().enumerate().for_each(|(token, out)| {
            let runs = out.chunks_mut(part.len()).zip(values.token(token).chunks(period));
            runs.for_each(|(out, run)| out.copy_from_slice(&run[part.clone()]));
        });
        out
    }

    fn rope(&self, table: &RopeTable, head_width: usize, mut heads: Activations) -> Activations {
        let length = table.chunk_length().max(1);
        heads.par_tokens_mut().enumerate().for_each(|(token, values)| {
            let turns = &table.turns[token % length * table.pairs..][..table.pairs];
            values.chunks_mut(head_width).for_each(|head| kernels::rotate(head, table.pairing, turns));
        });
        heads
    }

    fn fake_quantize(&self, codec: CacheCodec, mut heads: Activations) -> Result<Activations> {
        heads.par_tokens_mut().try_for_each(|token| codec.fake_quantize(token))?;
        Ok(heads)
    }

    fn attend(&self, heads: Heads, scoring: &Scoring, inputs: [&Activations; 3], mask: Mask) -> Result<Activations> {
        let (value_width, sinks) = (inputs[2].width / heads.key_value, &values_or_none(&scoring.sinks)?[..]);
        let attention = &kernels::Attention { heads, value_width, scoring, sinks };
        let mut mixed = self.pool.take(heads.query * value_width, inputs[0].tokens);
        match mask {
            Mask::Chunk(length) if self.is_reproducible => {
                mixed.par_tokens_mut().enumerate().for_each(|(token, mixed)| {
                    let (first, seen) = (token - token % length, scoring.seen(token % length, length));
                    ordered::attend(attention, inputs, first + seen.start..first + seen.end, token, mixed);
                });
            }
            Mask::Chunk(length) => {
                mixed.matrix.view_mut().par_col_chunks_mut(length).enumerate().for_each(|(chunk, mixed)| {
                    let inputs = inputs.map(|part| part.matrix.view().subcols(chunk * length, length));
                    kernels::attend(attention, inputs, 0, mixed);
                });
            }
            Mask::After(past) => {
                kernels::attend(attention, inputs.map(|part| part.matrix.view()), past, mixed.matrix.view_mut())
            }
            Mask::Slots(slots) => {
                // With fewer sequences than threads, those share out the heads.
                let sequences = inputs[0].tokens;
                let heads_each = heads.query.div_ceil(rayon::current_num_threads().div_ceil(sequences));
                mixed.par_tokens_mut().enumerate().for_each(|(token, mixed)| {
                    let at = |slot: usize| [1, 2].map(|part| inputs[part].token(slot * sequences + token));
                    mixed.par_chunks_mut(heads_each * value_width).enumerate().for_each(|(share, mixed)| {
                        kernels::attend_cached(
                            attention,
                            (inputs[0].token(token), share * heads_each),
                            (0..slots).map(at),
                            mixed,
                        );
                    });
                });
            }
        }
        Ok(mixed)
    }

    fn convolve(&self, taps: &Tensor, inputs: &Activations, chunk_length: usize) -> Result<Activations> {
        let (by_channel, count) = (taps.to_vec()?, taps.row_length() as usize);
        let by_age: Vec<_> =
            (0..count).rev().flat_map(|tap| by_channel[tap..].iter().step_by(count)).copied().collect();
        let mut out = self.pool.take(inputs.width, inputs.tokens);
        out.par_tokens_mut().enumerate().for_each(|(token, out)| {
            recurrent::convolve(&by_age, inputs, token, token % chunk_length, out);
        });
        Ok(out)
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Activations; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Activations> {
        let (heads, decays, decay_biases) = (net.heads, &net.decay.to_vec()?, &net.decay_bias.to_vec()?);
        let rule = DeltaRule { heads, decays, decay_biases, inputs };
        let mut out = self.pool.take(heads.value * heads.width, inputs[0].tokens);
        let each = heads.width * heads.width;
        states.resize(inputs[0].tokens / chunk_length * heads.value * each, 0.0);
        let chunks =
            out.matrix.view_mut().par_col_chunks_mut(chunk_length).zip(states.par_chunks_mut(heads.value * each));
        chunks.enumerate().for_each(|(chunk, (out, states))| {
            let by_head = out.par_row_chunks_mut(heads.width).zip(states.par_chunks_mut(each)).enumerate();
            by_head.for_each(|(head, (out, state))| rule.run(head, chunk * chunk_length, state, out));
        });
        Ok(out)
    }

    fn scan(
        &self,
        part: &StateSpace,
        inputs: [&Activations; 2],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Activations> {
        let mut out = self.pool.take(part.output.inputs(), inputs[0].tokens);
        Scan::new(part, inputs)?.run(chunk_length, states, out.matrix.view_mut());
        Ok(out)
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
}

fn add_scaled(sums: &mut [f32], values: &[f32], scale: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

//! The forward pass's arithmetic on a GPU. Looking tokens up, quantizing a cache, convolutions and the delta rule are left
//! to the CPU.

mod attention;
mod linear;
mod matrix;
mod products;
mod training;
pub(super) mod weights;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use faer::{MatMut, MatRef};
pub use matrix::GpuMatrix;
use weights::GpuWeights;

use super::backend::{Backend, Mask, Positions, RopeTable};
use super::cache_types::CacheCodec;
use super::cpu::{Activations, Cpu};
use super::view::View;
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, NormKind, Pairing, Scoring, StateSpace};
use crate::error::Result;
use crate::gpu::adapter::AdapterInfo;
use crate::gpu::workspace::{Binding, Buffer, Workspace, kernels};
use crate::model::Tensor;
use crate::ops::InputPrecision;

/// For an adapter whose driver does not say.
const ASSUMED_MEMORY: u64 = 6 << 30;

pub struct GpuBackend {
    pub workspace: Arc<Workspace>,
    weights: GpuWeights,
    /// Of its products with weights: f32 or f16.
    operands: InputPrecision,
    rounds_inputs: bool,
    keeps_weights: bool,
    cpu: Cpu,
}

impl GpuBackend {
    pub fn new(workspace: Arc<Workspace>, precision: InputPrecision) -> Self {
        // Inputs that are rounded to 8 bits are floats again when they are multiplied.
        let rounds_inputs = precision == InputPrecision::Int8;
        let operands = if rounds_inputs { InputPrecision::F32 } else { precision };
        Self {
            workspace,
            weights: GpuWeights::default(),
            operands,
            rounds_inputs,
            keeps_weights: false,
            cpu: Cpu::default(),
        }
    }

    pub fn info(&self) -> &AdapterInfo {
        self.workspace.info()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.info().memory_bytes.unwrap_or(ASSUMED_MEMORY)
    }

    fn matrix(&self, rows: usize, columns: usize) -> GpuMatrix {
        GpuMatrix::new(&self.workspace, rows, columns)
    }

    /// For the adjoint, `outputs` has the gradient.
    fn run_norm(&self, norm: &Norm, inputs: &GpuMatrix, outputs: &GpuMatrix, is_adjoint: bool) -> Result<()> {
        let (gains, width) = (self.weights.vector(&self.workspace, &norm.gain)?, norm.gain.weights() as usize);
        let biases = norm.bias.as_ref().map(|bias| self.weights.vector(&self.workspace, bias)).transpose()?;
        self.workspace.run(kernels::Norm {
            width,
            runs: inputs.count() / width,
            epsilon: norm.epsilon,
            inputs: &inputs.buffer,
            gains: &gains,
            biases: biases.as_deref(),
            outputs: &outputs.buffer,
            subtracts_mean: norm.kind == NormKind::Layer,
            is_adjoint,
        });
        Ok(())
    }

    fn run_scale(&self, values: &GpuMatrix, factors: Binding<'_>, factor_count: usize) {
        let GpuMatrix { rows, columns, .. } = *values;
        self.workspace.run(kernels::Scale { rows, columns, factor_count, factors, values: &values.buffer });
    }

    fn to_gpu(&self, values: &Activations) -> GpuMatrix {
        self.upload(values.matrix.view())
    }
}

pub(super) fn activation_kernel<'a>(
    activation: Activation,
    count: usize,
    values: &'a Buffer,
    gates: Option<&'a Buffer>,
) -> kernels::Activate<'a> {
    let (function, cap) = match activation {
        Activation::Identity => ("identity", 0.0),
        Activation::Sigmoid => ("sigmoid", 0.0),
        Activation::Silu => ("silu", 0.0),
        Activation::Gelu => ("gelu", 0.0),
        Activation::SquaredRelu => ("squared_relu", 0.0),
        Activation::SoftCap(cap) => ("soft_cap", cap),
        Activation::ClampedSwiglu => ("clamped_swiglu", 0.0),
    };
    kernels::Activate { count, cap, gates, values, function }
}

/// For each batch that some of `tokens` lie in, their places in it and among `tokens`.
fn by_batch(tokens: &[usize], batch_tokens: usize) -> BTreeMap<usize, Vec<[u32; 2]>> {
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for (token, index) in tokens.iter().zip(0..) {
        batches.entry(token / batch_tokens).or_default().push([(token % batch_tokens) as u32, index]);
    }
    batches
}

impl Backend for GpuBackend {
    type Matrix = GpuMatrix;

    fn input_precision(&self) -> InputPrecision {
        if self.rounds_inputs { InputPrecision::Int8 } else { self.operands }
    }

    fn release_weights(&self) {
        if !self.keeps_weights {
            self.weights.clear();
            // The next layer needs buffers of the same sizes, and allocating them again takes as long as using them.
            self.workspace.trim(self.memory_bytes() / 5);
        }
    }

    fn zeros(&self, rows: usize, columns: usize) -> GpuMatrix {
        let zeros = self.matrix(rows, columns);
        self.workspace.run(kernels::Zero { count: zeros.count(), outputs: &zeros.buffer });
        zeros
    }

    fn upload_to(&self, values: MatRef<'_, f32>, to: &mut GpuMatrix, first: usize) {
        let columns = values.col_iter().map(|column| column.try_as_col_major().expect("columns are contiguous"));
        let lines = Vec::from_iter(columns.map(|column| bytemuck::cast_slice(column.as_slice())));
        self.workspace.upload(&lines, &to.buffer, 4 * first * to.rows);
    }

    fn download(&self, from: &GpuMatrix, to: MatMut<'_, f32>) -> Result<()> {
        let columns = to.col_iter_mut().map(|column| column.try_as_col_major_mut().expect("columns are contiguous"));
        Ok(self.workspace.download(&from.buffer, &mut Vec::from_iter(columns.map(|column| column.as_slice_mut())))?)
    }

    fn copy_to(&self, from: View<'_, GpuMatrix>, to: &mut GpuMatrix, (row, column): (usize, usize)) {
        let ((rows, columns), steps) = (from.shape(), from.steps());
        assert!(row + rows <= to.rows && column + columns <= to.columns);
        self.workspace.run(kernels::CopyBlock {
            rows,
            columns,
            input_start: steps.start,
            input_stride: steps.across,
            output_start: column * to.rows + row,
            output_stride: to.rows,
            inputs: &from.of.buffer,
            outputs: &to.buffer,
        });
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<GpuMatrix> {
        Ok(self.to_gpu(&self.cpu.embed(embedding, tokens, positions)?))
    }

    fn norm(&self, norm: &Norm, inputs: &GpuMatrix) -> Result<GpuMatrix> {
        let outputs = self.matrix(inputs.rows, inputs.columns);
        self.run_norm(norm, inputs, &outputs, false).map(|()| outputs)
    }

    fn linear(&self, linear: &Linear, inputs: &GpuMatrix, scale: f32) -> Result<GpuMatrix> {
        let outputs = self.matrix(linear.outputs(), inputs.columns);
        self.multiply(linear, inputs, scale, &outputs, false)?;
        Ok(outputs)
    }

    fn add_linear(&self, linear: &Linear, inputs: &GpuMatrix, scale: f32, sums: &mut GpuMatrix) -> Result<()> {
        self.multiply(linear, inputs, scale, sums, true)
    }

    fn add(&self, values: &GpuMatrix, scale: f32, sums: &mut GpuMatrix) {
        assert!((values.rows, values.columns) == (sums.rows, sums.columns));
        self.workspace.run(kernels::Add { count: sums.count(), scale, inputs: &values.buffer, sums: &sums.buffer });
    }

    fn scale(&self, values: GpuMatrix, factors: &[f32]) -> GpuMatrix {
        self.run_scale(&values, factors.into(), factors.len());
        values
    }

    fn scale_by(&self, values: GpuMatrix, factors: &GpuMatrix) -> Result<GpuMatrix> {
        self.run_scale(&values, (&factors.buffer).into(), factors.count());
        Ok(values)
    }

    fn select(&self, values: &GpuMatrix, period: usize, part: Range<usize>) -> GpuMatrix {
        let outputs = self.matrix(values.rows / period * part.len(), values.columns);
        self.workspace.run(kernels::Select {
            count: outputs.count(),
            period,
            first: part.start,
            taken: part.len(),
            inputs: &values.buffer,
            outputs: &outputs.buffer,
            is_adjoint: false,
        });
        outputs
    }

    fn rope(&self, table: &RopeTable, head_width: usize, heads: GpuMatrix) -> GpuMatrix {
        self.workspace.run(kernels::Rope {
            rows: heads.rows / head_width * table.pairs,
            columns: heads.columns,
            head_width,
            pairs: table.pairs,
            chunk_length: table.chunk_length(),
            turns: &table.turns,
            heads: &heads.buffer,
            pairs_neighbours: table.pairing == Pairing::Neighbours,
        });
        heads
    }

    fn fake_quantize(&self, codec: CacheCodec, heads: GpuMatrix) -> Result<GpuMatrix> {
        Ok(self.to_gpu(&self.cpu.fake_quantize(codec, self.cpu.fetch(self, &heads)?)?))
    }

    fn attend(&self, heads: Heads, scoring: &Scoring, inputs: [&GpuMatrix; 3], mask: Mask) -> Result<GpuMatrix> {
        match mask {
            Mask::Chunk(length) if Self::suits_products(heads, length) => {
                self.attend_by_products(heads, scoring, inputs, length)
            }
            _ => self.attend_in_one_pass(heads, scoring, inputs, mask),
        }
    }

    fn convolve(&self, taps: &Tensor, inputs: &GpuMatrix, chunk_length: usize) -> Result<GpuMatrix> {
        Ok(self.to_gpu(&self.cpu.convolve(taps, &self.cpu.fetch(self, inputs)?, chunk_length)?))
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&GpuMatrix; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<GpuMatrix> {
        let [mixed, betas, alphas] = inputs.map(|input| self.cpu.fetch(self, input));
        Ok(self.to_gpu(&self.cpu.delta_rule(net, [&mixed?, &betas?, &alphas?], chunk_length, states)?))
    }

    fn scan(
        &self,
        part: &StateSpace,
        inputs: [&GpuMatrix; 2],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<GpuMatrix> {
        let [convolved, steps] = inputs.map(|input| self.cpu.fetch(self, input));
        Ok(self.to_gpu(&self.cpu.scan(part, [&convolved?, &steps?], chunk_length, states)?))
    }

    fn activate(&self, activation: Activation, up: GpuMatrix, gate: Option<GpuMatrix>) -> GpuMatrix {
        let gates = gate.as_ref().map(|gate| &gate.buffer);
        self.workspace.run(activation_kernel(activation, up.count(), &up.buffer, gates));
        up
    }

    fn gather(&self, batches: &[GpuMatrix], tokens: &[usize]) -> GpuMatrix {
        let outputs = self.matrix(batches[0].rows, tokens.len());
        for (batch, places) in by_batch(tokens, batches[0].columns) {
            self.workspace.run(kernels::MoveColumns {
                rows: outputs.rows,
                columns: places.len(),
                places: &places,
                weights: None,
                inputs: &batches[batch].buffer,
                outputs: &outputs.buffer,
            });
        }
        outputs
    }

    fn scatter_add(&self, values: &GpuMatrix, tokens: &[usize], weights: &[f32], batches: &mut [GpuMatrix]) {
        for (batch, gathered) in by_batch(tokens, batches[0].columns) {
            let places = Vec::from_iter(gathered.iter().map(|&[in_batch, in_values]| [in_values, in_batch]));
            let weights = Vec::from_iter(gathered.iter().map(|&[_, in_values]| weights[in_values as usize]));
            self.workspace.run(kernels::MoveColumns {
                rows: values.rows,
                columns: places.len(),
                places: &places,
                weights: Some(&weights),
                inputs: &values.buffer,
                outputs: &batches[batch].buffer,
            });
        }
    }
}

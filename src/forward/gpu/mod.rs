//! The forward pass's arithmetic on a GPU. Looking tokens up, quantizing a cache, convolutions and the delta rule are left
//! to the CPU.

mod linear;
mod matrix;
pub(super) mod weights;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use faer::{MatMut, MatRef};
use linear::Multiplier;
use matrix::Matrix;
use weights::GpuWeights;

use super::backend::{Backend, Mask, Positions, RopeTable};
use super::cache_types::CacheCodec;
use super::cpu::{Activations, Cpu};
use super::view::{Place, View};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, NormKind, Pairing, Scoring};
use crate::error::Result;
use crate::gpu::adapter::AdapterInfo;
use crate::gpu::workspace::{Buffer, Workspace, kernels};
use crate::model::Tensor;
use crate::ops::InputPrecision;

/// For an adapter whose driver does not say.
const ASSUMED_MEMORY: u64 = 6 << 30;

pub struct GpuBackend {
    pub workspace: Arc<Workspace>,
    weights: GpuWeights,
    precision: InputPrecision,
    cpu: Cpu,
}

impl GpuBackend {
    pub fn new(workspace: Arc<Workspace>, precision: InputPrecision) -> Self {
        Self { workspace, weights: GpuWeights::default(), precision, cpu: Cpu::default() }
    }

    pub fn info(&self) -> &AdapterInfo {
        self.workspace.info()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.info().memory_bytes.unwrap_or(ASSUMED_MEMORY)
    }

    fn matrix(&self, rows: usize, columns: usize) -> Matrix {
        Matrix::new(&self.workspace, rows, columns)
    }

    fn multiplier(&self) -> Multiplier<'_> {
        Multiplier { workspace: &self.workspace, weights: &self.weights, precision: self.precision }
    }

    fn to_gpu(&self, values: &Activations) -> Matrix {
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
    type Matrix = Matrix;

    fn input_precision(&self) -> InputPrecision {
        self.precision
    }

    fn spare_bytes(&self) -> usize {
        (self.memory_bytes() / 6) as usize
    }

    fn leaves_the_cpu_free(&self) -> bool {
        true
    }

    fn release_weights(&self) {
        self.weights.clear();
        self.workspace.trim();
    }

    fn zeros(&self, rows: usize, columns: usize) -> Matrix {
        let zeros = self.matrix(rows, columns);
        self.workspace.run(kernels::Zero { count: zeros.count(), outputs: &zeros.buffer });
        zeros
    }

    fn upload_to(&self, values: MatRef<'_, f32>, to: &mut Matrix, first: usize) {
        let columns = values.col_iter().map(|column| column.try_as_col_major().expect("columns are contiguous"));
        let lines = Vec::from_iter(columns.map(|column| bytemuck::cast_slice(column.as_slice())));
        self.workspace.upload(&lines, &to.buffer, 4 * first * to.rows);
    }

    fn download(&self, from: &Matrix, to: MatMut<'_, f32>) -> Result<()> {
        let columns = to.col_iter_mut().map(|column| column.try_as_col_major_mut().expect("columns are contiguous"));
        Ok(self.workspace.download(&from.buffer, &mut Vec::from_iter(columns.map(|column| column.as_slice_mut())))?)
    }

    fn copy_to(&self, from: View<'_, Matrix>, to: &mut Matrix, (row, column): (usize, usize)) {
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

    fn add_product(&self, [left, right]: [View<'_, Matrix>; 2], scale: f32, sums: &mut Matrix, place: Place) {
        let ((rows, depth), (_, columns)) = (left.shape(), right.shape());
        let first_row = if let Place::Row(row) = place { row } else { 0 };
        assert!(depth == right.shape().0 && first_row + rows <= sums.rows && columns <= sums.columns);
        if depth == 0 {
            return;
        }
        let (left_steps, right_steps) = (left.steps(), right.steps());
        let product = kernels::Product {
            rows,
            columns,
            depth,
            scale,
            left_start: left_steps.start,
            left_row_step: left_steps.down,
            left_depth_step: left_steps.across,
            right_start: right_steps.start,
            right_column_step: right_steps.across,
            right_depth_step: right_steps.down,
            sums_start: first_row,
            sums_stride: sums.rows,
            left: &left.of.buffer,
            right: &right.of.buffer,
            sums: &sums.buffer,
            is_lower: place == Place::Lower,
        };
        self.workspace.run_product(product, [rows, columns, depth]);
    }

    fn squares(&self, of: View<'_, Matrix>) -> Result<Vec<f32>> {
        let ((rows, columns), steps) = (of.shape(), of.steps());
        let sums = self.matrix(columns, 1);
        self.workspace.run(kernels::Squares {
            count: columns,
            line_length: rows,
            start: steps.start,
            step_along: steps.down,
            step_across: steps.across,
            inputs: &of.of.buffer,
            sums: &sums.buffer,
        });
        self.to_vec(&sums)
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<Matrix> {
        Ok(self.to_gpu(&self.cpu.embed(embedding, tokens, positions)?))
    }

    fn norm(&self, norm: &Norm, inputs: &Matrix) -> Result<Matrix> {
        let gains = self.weights.vector(&self.workspace, &norm.gain)?;
        let biases = norm.bias.as_ref().map(|bias| self.weights.vector(&self.workspace, bias)).transpose()?;
        let (width, outputs) = (norm.gain.weights() as usize, self.matrix(inputs.rows, inputs.columns));
        self.workspace.run(kernels::Norm {
            width,
            runs: inputs.count() / width,
            epsilon: norm.epsilon,
            inputs: &inputs.buffer,
            gains: &gains,
            biases: biases.as_deref(),
            outputs: &outputs.buffer,
            subtracts_mean: norm.kind == NormKind::Layer,
        });
        Ok(outputs)
    }

    fn linear(&self, linear: &Linear, inputs: &Matrix, scale: f32) -> Result<Matrix> {
        let outputs = self.matrix(linear.outputs(), inputs.columns);
        self.multiplier().multiply(linear, inputs, scale, &outputs, false)?;
        Ok(outputs)
    }

    fn add_linear(&self, linear: &Linear, inputs: &Matrix, scale: f32, sums: &mut Matrix) -> Result<()> {
        self.multiplier().multiply(linear, inputs, scale, sums, true)
    }

    fn add(&self, values: &Matrix, scale: f32, sums: &mut Matrix) {
        assert!((values.rows, values.columns) == (sums.rows, sums.columns));
        self.workspace.run(kernels::Add { count: sums.count(), scale, inputs: &values.buffer, sums: &sums.buffer });
    }

    fn scale(&self, values: Matrix, factors: &[f32]) -> Matrix {
        let Matrix { rows, columns, .. } = values;
        self.workspace.run(kernels::Scale {
            rows,
            columns,
            factor_count: factors.len(),
            factors,
            values: &values.buffer,
        });
        values
    }

    fn select(&self, values: &Matrix, period: usize, part: Range<usize>) -> Matrix {
        let outputs = self.matrix(values.rows / period * part.len(), values.columns);
        self.workspace.run(kernels::Select {
            count: outputs.count(),
            period,
            first: part.start,
            taken: part.len(),
            inputs: &values.buffer,
            outputs: &outputs.buffer,
        });
        outputs
    }

    fn rope(&self, table: &RopeTable, head_width: usize, heads: Matrix) -> Matrix {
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

    fn fake_quantize(&self, codec: CacheCodec, heads: Matrix) -> Result<Matrix> {
        Ok(self.to_gpu(&self.cpu.fake_quantize(codec, self.cpu.fetch(self, &heads)?)?))
    }

    fn attend(
        &self,
        heads: Heads,
        scoring: &Scoring,
        [queries, keys, values]: [&Matrix; 3],
        mask: Mask,
    ) -> Result<Matrix> {
        let (value_width, tokens) = (values.rows / heads.key_value, queries.columns);
        let sinks = scoring.sinks.as_ref().map(Tensor::to_vec).transpose()?;
        let outputs = self.matrix(heads.query * value_width, tokens);
        let chunk_length = if let Mask::Chunk(length) = mask { length } else { 1 };
        let in_chunks = kernels::Attend {
            heads: heads.query,
            key_heads: heads.key_value,
            chunks: tokens / chunk_length,
            chunk_length,
            window: scoring.window.unwrap_or(chunk_length).min(chunk_length),
            earlier_keys: 0,
            chunk_step: chunk_length,
            key_step: 1,
            scale: scoring.scale,
            queries: &queries.buffer,
            keys: &keys.buffer,
            values: &values.buffer,
            sinks: sinks.as_deref(),
            outputs: &outputs.buffer,
            width: heads.width,
            value_width,
        };
        self.workspace.run(match mask {
            Mask::Chunk(_) => in_chunks,
            Mask::Slots(slots) => {
                kernels::Attend { window: slots, earlier_keys: slots - 1, key_step: tokens, ..in_chunks }
            }
        });
        Ok(outputs)
    }

    fn convolve(&self, taps: &Tensor, inputs: &Matrix, chunk_length: usize) -> Result<Matrix> {
        Ok(self.to_gpu(&self.cpu.convolve(taps, &self.cpu.fetch(self, inputs)?, chunk_length)?))
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Matrix; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Matrix> {
        let [mixed, betas, alphas] = inputs.map(|input| self.cpu.fetch(self, input));
        Ok(self.to_gpu(&self.cpu.delta_rule(net, [&mixed?, &betas?, &alphas?], chunk_length, states)?))
    }

    fn activate(&self, activation: Activation, up: Matrix, gate: Option<Matrix>) -> Matrix {
        let gates = gate.as_ref().map(|gate| &gate.buffer);
        self.workspace.run(activation_kernel(activation, up.count(), &up.buffer, gates));
        up
    }

    fn gather(&self, batches: &[Matrix], tokens: &[usize]) -> Matrix {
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

    fn scatter_add(&self, values: &Matrix, tokens: &[usize], weights: &[f32], batches: &mut [Matrix]) {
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

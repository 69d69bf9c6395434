//! The forward pass's arithmetic on a GPU. Looking tokens up, quantizing a cache, convolutions and the delta rule are left
//! to the CPU.

mod linear;
mod weights;

use std::collections::BTreeMap;
use std::ops::Range;

use faer::{MatMut, MatRef};
use weights::Resident;

use super::backend::{Arithmetic, Backend, Reach, Span};
use super::cache::CacheCodec;
use super::cpu::{Activations, Cpu, rope_turns, values_or_none};
use super::view::{Place, Shaped, View};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, NormKind, Pairing, Rope, Scoring};
use crate::error::Result;
use crate::gpu::Gpu;
use crate::gpu::adapter::AdapterInfo;
use crate::gpu::workspace::{Arguments, Buffer, Kernel, Workspace};
use crate::model::Tensor;

/// For an adapter whose driver does not say.
const ASSUMED_MEMORY: u64 = 6 << 30;

pub struct Card {
    pub(super) workspace: Workspace,
    resident: Resident,
    arithmetic: Arithmetic,
    cpu: Cpu,
}

pub struct Matrix {
    buffer: Buffer,
    rows: usize,
    columns: usize,
}

impl Shaped for Matrix {
    fn rows(&self) -> usize {
        self.rows
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

impl Matrix {
    fn arguments(&self) -> Arguments {
        Arguments { rows: self.rows, columns: self.columns, scale: 1.0, ..Arguments::default() }
    }
}

impl View<'_, Matrix> {
    /// Its first element, the step to the next row, and the step to the next column.
    fn steps(&self) -> [usize; 3] {
        let (start, stride) = (self.columns.start * self.of.rows + self.rows.start, self.of.rows);
        if self.is_transposed { [start, stride, 1] } else { [start, 1, stride] }
    }
}

impl Card {
    pub fn new(gpu: Gpu, arithmetic: Arithmetic) -> Result<Self> {
        let cpu = Cpu::new(arithmetic == Arithmetic::Int8);
        Ok(Self { workspace: Workspace::new(gpu)?, resident: Resident::default(), arithmetic, cpu })
    }

    pub fn info(&self) -> &AdapterInfo {
        self.workspace.info()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.info().memory_bytes.unwrap_or(ASSUMED_MEMORY)
    }

    pub fn uses_matrix_cores(&self) -> bool {
        self.arithmetic == Arithmetic::Fastest && self.workspace.has_matrix_cores()
    }

    /// It holds whatever was there.
    fn take(&self, rows: usize, columns: usize) -> Matrix {
        Matrix { buffer: self.workspace.buffer(4 * rows * columns), rows, columns }
    }

    fn elements(&self, entry: &'static str, arguments: Arguments, list: &[u32], result: &Matrix, inputs: &[&Buffer]) {
        self.workspace.run(Kernel::Elements(entry), arguments, list, &result.buffer, inputs);
    }

    fn to_cpu(&self, matrix: &Matrix) -> Result<Activations> {
        let mut values = self.cpu.zeros(matrix.rows, matrix.columns);
        self.download(matrix, values.matrix.view_mut()).map(|()| values)
    }

    fn change_on_cpu(&self, matrix: &mut Matrix, change: impl FnOnce(&mut Activations) -> Result<()>) -> Result<()> {
        let mut values = self.to_cpu(matrix)?;
        change(&mut values).map(|()| self.upload_to(values.matrix.view(), matrix, 0))
    }
}

/// For each batch that some of `tokens` lie in, their places in it and among `tokens`.
fn by_batch(tokens: &[usize], batch_tokens: usize) -> BTreeMap<usize, Vec<(u32, u32)>> {
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for (token, index) in tokens.iter().zip(0..) {
        batches.entry(token / batch_tokens).or_default().push(((token % batch_tokens) as u32, index));
    }
    batches
}

impl Backend for Card {
    type Matrix = Matrix;

    fn spare_bytes(&self) -> usize {
        (self.memory_bytes() / 6) as usize
    }

    fn leaves_the_cpu_free(&self) -> bool {
        true
    }

    fn release_weights(&self) {
        self.resident.clear();
        self.workspace.trim();
    }

    fn zeros(&self, rows: usize, columns: usize) -> Matrix {
        let zeros = self.take(rows, columns);
        self.elements("zero", zeros.arguments(), &[], &zeros, &[]);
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
        let ((rows, columns), [start, _, stride]) = (from.shape(), from.steps());
        assert!(row + rows <= to.rows && column + columns <= to.columns);
        let (a, b) = ([start, stride, rows, 0], [column * to.rows + row, to.rows, 0, 0]);
        self.elements("copy", Arguments { rows, columns, a, b, ..to.arguments() }, &[], to, &[&from.of.buffer]);
    }

    fn add_product(&self, [left, right]: [View<'_, Matrix>; 2], scale: f32, sums: &mut Matrix, place: Place) {
        let ((rows, length), (_, columns)) = (left.shape(), right.shape());
        let ([left_start, down, along], [right_start, right_along, across]) = (left.steps(), right.steps());
        let (first, mode) = if let Place::Row(row) = place { (row, 0) } else { (0, 1) };
        assert!(length == right.shape().0 && first + rows <= sums.rows && columns <= sums.columns);
        let (a, b) = ([left_start, down, along, length], [right_start, across, right_along, 0]);
        let arguments = Arguments { rows: if length > 0 { rows } else { 0 }, columns, scale, mode, a, b };
        let factors = [&left.of.buffer, &right.of.buffer];
        self.workspace.run(Kernel::Product, arguments, &[first as u32, sums.rows as u32], &sums.buffer, &factors);
    }

    fn squares(&self, of: View<'_, Matrix>) -> Result<Vec<f32>> {
        let ((rows, columns), [start, down, across]) = (of.shape(), of.steps());
        let sums = self.take(columns, 1);
        self.elements(
            "squares",
            Arguments { a: [start, down, across, rows], ..sums.arguments() },
            &[],
            &sums,
            &[&of.of.buffer],
        );
        self.to_vec(&sums)
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], span: Span) -> Result<Matrix> {
        Ok(self.upload(self.cpu.embed(embedding, tokens, span)?.matrix.view()))
    }

    fn norm(&self, norm: &Norm, inputs: &Matrix) -> Result<Matrix> {
        let gains = self.resident.vector(&self.workspace, &norm.gain)?;
        let biases = self.resident.vector(&self.workspace, norm.bias.as_ref().unwrap_or(&norm.gain))?;
        let (rows, out) = (gains[0].cols, self.take(inputs.rows, inputs.columns));
        let a = [(norm.kind == NormKind::Layer).into(), norm.bias.is_some().into(), 0, 0];
        let arguments =
            Arguments { rows, columns: out.rows / rows * out.columns, scale: norm.epsilon, a, ..out.arguments() };
        let inputs = [&inputs.buffer, &gains[0].buffer, &biases[0].buffer];
        self.workspace.run(Kernel::Runs("norm"), arguments, &[], &out.buffer, &inputs);
        Ok(out)
    }

    fn linear(&self, linear: &Linear, inputs: &Matrix, scale: f32) -> Result<Matrix> {
        let out = self.take(linear.outputs(), inputs.columns);
        self.multiply(linear, inputs, Arguments { scale, ..out.arguments() }, &out).map(|()| out)
    }

    fn add_linear(&self, linear: &Linear, inputs: &Matrix, scale: f32, sums: &mut Matrix) -> Result<()> {
        self.multiply(linear, inputs, Arguments { scale, mode: 1, ..sums.arguments() }, sums)
    }

    fn add(&self, values: &Matrix, scale: f32, sums: &mut Matrix) {
        let (a, b) = ([0, values.rows, values.rows, 0], [0, sums.rows, 0, 0]);
        self.elements("copy", Arguments { scale, mode: 1, a, b, ..sums.arguments() }, &[], sums, &[&values.buffer]);
    }

    fn scale(&self, values: &mut Matrix, factors: &[f32]) {
        let arguments = Arguments { a: [factors.len(), 0, 0, 0], ..values.arguments() };
        self.elements("scale_columns", arguments, bytemuck::cast_slice(factors), values, &[]);
    }

    fn select(&self, values: &Matrix, period: usize, part: Range<usize>) -> Matrix {
        let out = self.take(values.rows / period * part.len(), values.columns);
        let (a, b) = ([part.start, values.rows, part.len(), period], [0, out.rows, 0, 0]);
        self.elements("copy", Arguments { a, b, ..out.arguments() }, &[], &out, &[&values.buffer]);
        out
    }

    fn rope(&self, rope: &Rope, head_width: usize, heads: &mut [&mut Matrix], span: Span) -> Result<()> {
        let turns = rope_turns(rope, span.positions())?;
        let list = Vec::from_iter(turns.into_iter().flat_map(|(sin, cos)| [sin.to_bits(), cos.to_bits()]));
        let a = [head_width, rope.width / 2, span.length, (rope.pairing == Pairing::Neighbours).into()];
        for heads in heads {
            let arguments = Arguments { rows: heads.rows / head_width * (rope.width / 2), a, ..heads.arguments() };
            self.elements("rope", arguments, &list, heads, &[]);
        }
        Ok(())
    }

    fn round_trip(&self, codec: CacheCodec, heads: &mut Matrix) -> Result<()> {
        self.change_on_cpu(heads, |heads| self.cpu.round_trip(codec, heads))
    }

    fn round_queries(&self, keys: CacheCodec, queries: &mut Matrix) -> Result<()> {
        self.change_on_cpu(queries, |queries| self.cpu.round_queries(keys, queries))
    }

    fn attend(&self, heads: Heads, scoring: &Scoring, inputs: [&Matrix; 3], reach: Reach) -> Result<Matrix> {
        let (value_width, tokens, sinks) =
            (inputs[2].rows / heads.key_value, inputs[0].columns, values_or_none(&scoring.sinks)?);
        let (length, window, before, b) = match reach {
            Reach::Chunk(length) => (length, scoring.window.unwrap_or(length).min(length), 0, [length, 1, 0, 0]),
            Reach::Slots(slots) => (1, slots, slots - 1, [1, tokens, 0, 0]),
        };
        let (a, mode) = ([length, heads.key_value, window, before], (!sinks.is_empty()).into());
        let arguments = Arguments { rows: heads.query, columns: tokens / length, scale: scoring.scale, mode, a, b };
        let (kernel, mixed) =
            (Kernel::Attend { width: heads.width, value_width }, self.take(heads.query * value_width, tokens));
        self.workspace.run(
            kernel,
            arguments,
            bytemuck::cast_slice(&sinks),
            &mixed.buffer,
            &inputs.map(|input| &input.buffer),
        );
        Ok(mixed)
    }

    fn convolve(&self, taps: &Tensor, inputs: &Matrix, chunk_length: usize) -> Result<Matrix> {
        Ok(self.upload(self.cpu.convolve(taps, &self.to_cpu(inputs)?, chunk_length)?.matrix.view()))
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Matrix; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Matrix> {
        let [mixed, betas, alphas] = inputs.map(|input| self.to_cpu(input));
        Ok(self.upload(self.cpu.delta_rule(net, [&mixed?, &betas?, &alphas?], chunk_length, states)?.matrix.view()))
    }

    fn activate(&self, activation: Activation, up: Matrix, gate: Option<Matrix>) -> Matrix {
        let (mode, scale) = match activation {
            Activation::Identity => (0, 0.0),
            Activation::Sigmoid => (1, 0.0),
            Activation::Silu => (2, 0.0),
            Activation::Gelu => (3, 0.0),
            Activation::SoftCap(cap) => (4, cap),
            Activation::ClampedSwiglu => (5, 0.0),
        };
        let arguments = Arguments { mode, scale, a: [gate.is_some().into(), 0, 0, 0], ..up.arguments() };
        self.elements("activate", arguments, &[], &up, &Vec::from_iter(gate.iter().map(|gate| &gate.buffer)));
        up
    }

    fn gather(&self, batches: &[Matrix], tokens: &[usize]) -> Matrix {
        let out = self.take(batches[0].rows, tokens.len());
        for (batch, places) in by_batch(tokens, batches[0].columns) {
            let list = Vec::from_iter(places.iter().flat_map(|&(from, to)| [from, to, 1f32.to_bits()]));
            let arguments = Arguments { columns: places.len(), ..out.arguments() };
            self.elements("move_columns", arguments, &list, &out, &[&batches[batch].buffer]);
        }
        out
    }

    fn scatter_add(&self, values: &Matrix, tokens: &[usize], weights: &[f32], batches: &mut [Matrix]) {
        for (batch, places) in by_batch(tokens, batches[0].columns) {
            let list =
                Vec::from_iter(places.iter().flat_map(|&(to, from)| [from, to, weights[from as usize].to_bits()]));
            let arguments = Arguments { columns: places.len(), mode: 1, ..values.arguments() };
            self.elements("move_columns", arguments, &list, &batches[batch], &[&values.buffer]);
        }
    }
}

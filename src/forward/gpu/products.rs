//! Products of plain matrices: in f32, or in f16 by way of `matmul`.

use super::matrix::Steps;
use super::{GpuBackend, GpuMatrix};
use crate::format::registry;
use crate::forward::training::TrainingBackend;
use crate::forward::view::View;
use crate::gpu::workspace::{Buffer, Weights, kernels};
use crate::ops::InputPrecision;
use crate::ops::layout::SLACK_BYTES;

/// A matrix for each head of each chunk.
pub struct Operand<'a> {
    pub buffer: &'a Buffer,
    pub steps: Steps,
    pub head_step: usize,
    pub chunk_step: usize,
}

/// The part of the sums that is wanted, or that of the right factor which is not zero.
#[derive(Clone, Copy)]
pub enum Triangle {
    LowerSums,
    UpperSums,
    LowerRight,
    UpperRight,
}

pub struct Batch {
    /// Of each product: its rows, its columns, and the length of its sums.
    pub sizes: [usize; 3],
    pub heads: usize,
    pub chunks: usize,
    pub triangle: Option<Triangle>,
    /// Whether it overwrites the sums.
    pub replaces: bool,
}

impl<'a> Operand<'a> {
    pub fn of(view: &View<'a, GpuMatrix>) -> Self {
        Self { buffer: &view.of.buffer, steps: view.steps(), head_step: 0, chunk_step: 0 }
    }

    pub fn transposed(self) -> Self {
        Self { steps: self.steps.transposed(), ..self }
    }
}

impl Batch {
    pub fn one(sizes: [usize; 3]) -> Self {
        Self { sizes, heads: 1, chunks: 1, triangle: None, replaces: false }
    }
}

impl GpuBackend {
    /// The sums' columns are contiguous.
    pub(super) fn run_products(&self, [left, right]: [Operand<'_>; 2], scale: f32, sums: Operand<'_>, batch: Batch) {
        let Batch { sizes: [rows, columns, depth], heads, chunks, triangle, replaces } = batch;
        let triangle = triangle.map(|triangle| match triangle {
            Triangle::LowerSums => "lower_sums",
            Triangle::UpperSums => "upper_sums",
            Triangle::LowerRight => "lower_right",
            Triangle::UpperRight => "upper_right",
        });
        let product = kernels::Product {
            rows,
            columns,
            depth,
            scale,
            left_start: left.steps.start,
            left_row_step: left.steps.down,
            left_depth_step: left.steps.across,
            right_start: right.steps.start,
            right_column_step: right.steps.across,
            right_depth_step: right.steps.down,
            sums_start: sums.steps.start,
            sums_stride: sums.steps.across,
            heads,
            chunks,
            left_head_step: left.head_step,
            right_head_step: right.head_step,
            sums_head_step: sums.head_step,
            left_chunk_step: left.chunk_step,
            right_chunk_step: right.chunk_step,
            sums_chunk_step: sums.chunk_step,
            left: left.buffer,
            right: right.buffer,
            sums: sums.buffer,
            triangle,
            replaces,
            is_short: 2 * rows <= kernels::PRODUCT_TILE,
        };
        self.workspace.run_product(product, [rows * heads * chunks, columns, depth]);
    }

    /// The left factor becomes f16 weights. Each of its rows and each of the right's columns has a scale of its own.
    pub(super) fn add_product_in_f16(
        &self,
        [left, right]: [View<'_, GpuMatrix>; 2],
        scale: f32,
        sums: &GpuMatrix,
        first_row: usize,
    ) {
        let ((rows, depth), (_, columns), lines) = (left.shape(), right.shape(), left.transposed());
        let (squares, divisors) = (self.dots([lines.clone(), lines.clone()]), self.workspace.buffer(4 * rows));
        let buffer = self.packed(&lines, Some([&squares.buffer, &divisors]));
        let weights = Weights { buffer, format: &registry::F16, rows, cols: depth.next_multiple_of(8) };
        let inputs = self.as_inputs(&right);
        self.workspace.run(kernels::FinishLinear {
            rows,
            columns,
            first_row,
            first_bias: 0,
            output_stride: sums.rows,
            weight_scale: 1.0,
            scale,
            products: &self.workspace.matmul(
                &weights,
                inputs.as_ref().unwrap_or(&right.of.buffer),
                columns,
                InputPrecision::F16,
            ),
            biases: None,
            divisors: Some(&divisors),
            outputs: &sums.buffer,
            accumulates: true,
        });
    }

    /// Its columns as `matmul` takes them, unless its buffer has them so.
    pub(super) fn as_inputs(&self, view: &View<'_, GpuMatrix>) -> Option<Buffer> {
        let (Steps { start, down, across }, (length, _)) = (view.steps(), view.shape());
        let is_dense = (start, down, across) == (0, 1, length.next_multiple_of(8)) && across == length;
        (!is_dense).then(|| self.packed(view, None))
    }

    /// In f16 if `scaling` is given: each column's sum of squares, and a place for what it is divided by.
    fn packed(&self, view: &View<'_, GpuMatrix>, scaling: Option<[&Buffer; 2]>) -> Buffer {
        let ((length, lines), steps) = (view.shape(), view.steps());
        let padded = length.next_multiple_of(8);
        let outputs = self.workspace.buffer(if scaling.is_some() {
            2 * padded * lines + SLACK_BYTES
        } else {
            4 * padded * lines
        });
        self.workspace.run(kernels::PackLines {
            lines,
            length,
            padded_quads: padded / 4,
            start: steps.start,
            step_along: steps.down,
            step_across: steps.across,
            inputs: &view.of.buffer,
            squares: scaling.map(|[squares, _]| squares),
            divisors: scaling.map(|[_, divisors]| divisors),
            outputs: &outputs,
        });
        outputs
    }
}

//! A GPU as a [`TrainingBackend`].

use std::ops::Range;
use std::sync::Arc;

use super::products::{Batch, Operand, Triangle};
use super::{GpuBackend, GpuMatrix, activation_kernel};
use crate::arch::{Activation, Heads, Linear, Norm, Scoring};
use crate::error::Result;
use crate::forward::training::TrainingBackend;
use crate::forward::view::{Place, Shaped, View};
use crate::gpu::workspace::kernels;
use crate::ops::InputPrecision;

impl GpuBackend {
    fn sibling(&self) -> Self {
        Self {
            workspace: Arc::clone(&self.workspace),
            weights: self.weights.sharing_matrices(),
            cpu: self.cpu.clone(),
            ..*self
        }
    }
}

/// The rows, the columns and the depth of a product, and the first row of the sums that it goes to.
fn extent([left, right]: &[View<'_, GpuMatrix>; 2], sums: &GpuMatrix, place: Place) -> ([usize; 3], usize) {
    let ((rows, depth), (_, columns)) = (left.shape(), right.shape());
    let first_row = if let Place::Row(row) = place { row } else { 0 };
    assert!(depth == right.shape().0 && first_row + rows <= sums.rows && columns <= sums.columns);
    ([rows, columns, depth], first_row)
}

impl TrainingBackend for GpuBackend {
    fn spare_bytes(&self) -> usize {
        (self.memory_bytes() / 6) as usize
    }

    fn leaves_the_cpu_free(&self) -> bool {
        true
    }

    fn rounding_inputs(&self) -> Self {
        Self { rounds_inputs: true, ..self.sibling() }
    }

    fn keeping_weights(&self, bytes: u64) -> Self {
        Self { keeps_weights: bytes <= self.memory_bytes() / 3, ..self.sibling() }
    }

    fn add_product(&self, factors: [View<'_, GpuMatrix>; 2], scale: f32, sums: &mut GpuMatrix, place: Place) {
        let (sizes, first_row) = extent(&factors, sums, place);
        if !sizes.contains(&0) {
            let batch = Batch { triangle: (place == Place::Lower).then_some(Triangle::LowerSums), ..Batch::one(sizes) };
            let sums = Operand::of(&sums.some_rows(first_row..sums.rows));
            self.run_products(factors.each_ref().map(Operand::of), scale, sums, batch);
        }
    }

    fn add_fast_product(&self, factors: [View<'_, GpuMatrix>; 2], scale: f32, sums: &mut GpuMatrix, place: Place) {
        let (sizes, first_row) = extent(&factors, sums, place);
        if self.operands == InputPrecision::F16 && !sizes.contains(&0) {
            self.add_product_in_f16(factors, scale, sums, first_row);
        } else {
            self.add_product(factors, scale, sums, place);
        }
    }

    fn add_dots(&self, [left, right]: [View<'_, GpuMatrix>; 2], sums: &mut GpuMatrix, first: usize) {
        let ((rows, columns), left_steps, right_steps) = (left.shape(), left.steps(), right.steps());
        assert!(left.shape() == right.shape() && rows.is_multiple_of(sums.rows) && first + columns <= sums.columns);
        self.workspace.run(kernels::Dots {
            count: sums.rows * columns,
            length: rows / sums.rows,
            runs: sums.rows,
            left_start: left_steps.start,
            left_down: left_steps.down,
            left_across: left_steps.across,
            right_start: right_steps.start,
            right_down: right_steps.down,
            right_across: right_steps.across,
            first_sum: first * sums.rows,
            left: &left.of.buffer,
            right: &right.of.buffer,
            sums: &sums.buffer,
        });
    }

    fn round_to_int8(&self, values: &GpuMatrix, block: usize) -> GpuMatrix {
        let rounded = self.matrix(values.rows, values.columns);
        let (inputs, outputs) = (&values.buffer, &rounded.buffer);
        self.workspace.run(kernels::RoundToInt8 { quads: values.count() / 4, block, inputs, outputs });
        rounded
    }

    fn decode(&self, linear: &Linear, rows: Range<usize>) -> Result<GpuMatrix> {
        let (mut pieces, mut first) = (Vec::new(), 0);
        for part in self.weights.rows(&self.workspace, &linear.weight, linear.rows.clone())?.iter() {
            let within = rows.start.saturating_sub(first)..rows.end.saturating_sub(first).min(part.rows);
            if !within.is_empty() {
                let columns = within.len();
                pieces.push(GpuMatrix { buffer: self.workspace.dequant(part, within), rows: part.cols, columns });
            }
            first += part.rows;
        }
        Ok(if pieces.len() == 1 { pieces.remove(0) } else { self.side_by_side(&pieces) })
    }

    fn softmax(&self, logits: GpuMatrix) -> GpuMatrix {
        let GpuMatrix { rows, columns, .. } = logits;
        self.workspace.run(kernels::Softmax {
            rows,
            columns,
            window: rows,
            ahead: 0,
            heads: 1,
            sinks: None,
            values: &logits.buffer,
            gradients: None,
            is_attention: false,
        });
        logits
    }

    fn draw_gradients(&self, probabilities: GpuMatrix, seed: u32) -> GpuMatrix {
        let GpuMatrix { rows, columns, .. } = probabilities;
        self.workspace.run(kernels::DrawGradients {
            rows,
            columns,
            seed: seed as usize,
            values: &probabilities.buffer,
        });
        probabilities
    }

    fn norm_adjoint(&self, norm: &Norm, inputs: &GpuMatrix, gradient: GpuMatrix) -> Result<GpuMatrix> {
        self.run_norm(norm, inputs, &gradient, true).map(|()| gradient)
    }

    fn activate_adjoint(
        &self,
        activation: Activation,
        up: &mut GpuMatrix,
        gate: Option<&mut GpuMatrix>,
        gradient: &GpuMatrix,
    ) {
        let kernels::Activate { count, cap, gates, values, function } =
            activation_kernel(activation, up.count(), &up.buffer, gate.map(|gate| &gate.buffer));
        self.workspace.run(kernels::ActivateAdjoint {
            count,
            cap,
            gradients: &gradient.buffer,
            gates,
            values,
            function,
        });
    }

    fn select_adjoint(&self, gradient: &GpuMatrix, period: usize, part: Range<usize>, sums: &mut GpuMatrix) {
        self.workspace.run(kernels::Select {
            count: gradient.count(),
            period,
            first: part.start,
            taken: part.len(),
            inputs: &gradient.buffer,
            outputs: &sums.buffer,
            is_adjoint: true,
        });
    }

    fn attend_adjoint(
        &self,
        heads: Heads,
        scoring: &Scoring,
        inputs: [&GpuMatrix; 3],
        chunk_length: usize,
        gradient: &GpuMatrix,
    ) -> Result<[GpuMatrix; 3]> {
        self.attention_gradients(heads, scoring, inputs, chunk_length, gradient)
    }
}

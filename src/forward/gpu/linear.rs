//! Multiplying by a model's weights, with the `matmul` that `verify` checks and `bench` times.

use super::{GpuBackend, GpuMatrix};
use crate::arch::Linear;
use crate::error::Result;
use crate::forward::training::TrainingBackend;
use crate::forward::view::Shaped;
use crate::gpu::workspace::kernels::FinishLinear;

impl GpuBackend {
    /// Writes the scaled products to `outputs` or, if it `accumulates`, adds them.
    pub(super) fn multiply(
        &self,
        linear: &Linear,
        inputs: &GpuMatrix,
        scale: f32,
        outputs: &GpuMatrix,
        accumulates: bool,
    ) -> Result<()> {
        let (workspace, tokens) = (&self.workspace, inputs.columns);
        let rounded = linear
            .weight
            .format()
            .runtime_input_block()
            .filter(|_| self.rounds_inputs)
            .map(|block| self.round_to_int8(inputs, block));
        let inputs = rounded.as_ref().unwrap_or(inputs);
        let padded = self.as_inputs(&inputs.whole());

        let biases = linear.bias.as_ref().map(|biases| self.weights.vector(workspace, biases)).transpose()?;
        let (weight_scale, mut first_row) = (linear.own_scale()?, 0);
        for part in self.weights.rows(workspace, &linear.weight, linear.rows.clone())?.iter() {
            workspace.run(FinishLinear {
                rows: part.rows,
                columns: tokens,
                first_row,
                first_bias: linear.rows.start + first_row,
                output_stride: outputs.rows,
                weight_scale,
                scale,
                products: &workspace.matmul(part, padded.as_ref().unwrap_or(&inputs.buffer), tokens, self.operands),
                biases: biases.as_deref(),
                divisors: None,
                outputs: &outputs.buffer,
                accumulates,
            });
            first_row += part.rows;
        }
        Ok(())
    }
}

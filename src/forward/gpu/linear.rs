//! Multiplying by a model's weights, with the `matmul` that `verify` checks and `bench` times.

use super::matrix::Matrix;
use super::weights::GpuWeights;
use crate::arch::Linear;
use crate::error::Result;
use crate::gpu::workspace::Workspace;
use crate::gpu::workspace::kernels::{CopyBlock, FinishLinear, RoundToInt8, Zero};
use crate::ops::InputPrecision;

pub struct Multiplier<'a> {
    pub workspace: &'a Workspace,
    pub weights: &'a GpuWeights,
    pub precision: InputPrecision,
}

impl Multiplier<'_> {
    /// Writes the scaled products to `outputs` or, if it `accumulates`, adds them.
    pub fn multiply(
        &self,
        linear: &Linear,
        inputs: &Matrix,
        scale: f32,
        outputs: &Matrix,
        accumulates: bool,
    ) -> Result<()> {
        let (workspace, tokens) = (self.workspace, inputs.columns);
        let block = if self.precision == InputPrecision::Int8 { linear.input_block() } else { None };
        let rounded = block.map(|block| self.rounded(inputs, block));
        let inputs = rounded.as_ref().unwrap_or(inputs);

        let padded = (!inputs.rows.is_multiple_of(8)).then(|| self.padded(inputs));
        let inputs = padded.as_ref().unwrap_or(inputs);

        // Inputs that were rounded to 8 bits are floats again by now.
        let operands = if self.precision == InputPrecision::F16 { InputPrecision::F16 } else { InputPrecision::F32 };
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
                products: &workspace.matmul(part, &inputs.buffer, tokens, operands),
                biases: biases.as_deref(),
                outputs: &outputs.buffer,
                accumulates,
            });
            first_row += part.rows;
        }
        Ok(())
    }

    fn padded(&self, inputs: &Matrix) -> Matrix {
        let (rows, columns, stride) = (inputs.rows, inputs.columns, inputs.rows.next_multiple_of(8));
        let padded = Matrix::new(self.workspace, stride, columns);
        self.workspace.run(Zero { count: padded.count(), outputs: &padded.buffer });
        self.workspace.run(CopyBlock {
            rows,
            columns,
            input_start: 0,
            input_stride: rows,
            output_start: 0,
            output_stride: stride,
            inputs: &inputs.buffer,
            outputs: &padded.buffer,
        });
        padded
    }

    fn rounded(&self, inputs: &Matrix, block: usize) -> Matrix {
        let rounded = Matrix::new(self.workspace, inputs.rows, inputs.columns);
        self.workspace.run(RoundToInt8 {
            count: inputs.count() / block,
            block,
            inputs: &inputs.buffer,
            outputs: &rounded.buffer,
        });
        rounded
    }
}

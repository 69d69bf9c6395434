//! Multiplying by a model's weights, with the `matmul` that `verify` checks and `bench` times.

use super::{Card, Matrix};
use crate::arch::Linear;
use crate::error::Result;
use crate::forward::backend::Arithmetic;
use crate::gpu::workspace::{Arguments, Kernel};
use crate::ops::Activations;

impl Card {
    /// `finishing` has the scale, and says whether to add to `out`.
    pub(super) fn multiply(&self, linear: &Linear, inputs: &Matrix, finishing: Arguments, out: &Matrix) -> Result<()> {
        let (workspace, tokens) = (&self.workspace, inputs.columns);
        let block = linear.input_block().filter(|_| self.arithmetic == Arithmetic::Int8);
        let rounded = block.map(|block| self.rounded(inputs, block));
        let inputs = rounded.as_ref().unwrap_or(inputs);
        let (factors, shrunk) = (self.take(1, tokens), self.take(inputs.rows.next_multiple_of(8), tokens));
        let arguments = Arguments { a: [shrunk.rows, 0, 0, 0], ..inputs.arguments() };
        workspace.run(Kernel::Runs("find_factors"), arguments, &[], &factors.buffer, &[&inputs.buffer]);
        workspace.run(Kernel::Runs("shrink"), arguments, &[], &shrunk.buffer, &[&inputs.buffer, &factors.buffer]);

        let activations = if self.uses_matrix_cores() { Activations::F16 } else { Activations::F32 };
        let biases = linear.bias.as_ref().map(|biases| self.resident.vector(workspace, biases)).transpose()?;
        let (own_scale, mut first) = (linear.own_scale()?, 0);
        for part in &self.resident.rows(workspace, &linear.weight, linear.rows.clone())?[..] {
            let products = workspace.matmul(part, &shrunk.buffer, tokens, activations);
            let (a, b) = ([biases.is_some().into(), linear.rows.start + first, 0, 0], [first, out.rows, 0, 0]);
            let inputs = [&products, &factors.buffer, biases.as_ref().map_or(&products, |biases| &biases[0].buffer)];
            let arguments = Arguments { rows: part.rows, a, b, ..finishing };
            self.elements("finish_linear", arguments, &[own_scale.to_bits()], out, &inputs);
            first += part.rows;
        }
        Ok(())
    }

    fn rounded(&self, inputs: &Matrix, block: usize) -> Matrix {
        let out = self.take(inputs.rows, inputs.columns);
        let arguments = Arguments { rows: out.rows / block, a: [block, 0, 0, 0], ..out.arguments() };
        self.elements("round_to_int8", arguments, &[], &out, &[&inputs.buffer]);
        out
    }
}

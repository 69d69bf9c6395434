//! The cases for the kernels that only calibrating and distilling need.

use faer::MatRef;
use half::f16;

use super::{Cases, IN_F16, IN_F32, linear};
use crate::arch::Linear;
use crate::error::Result;
use crate::format::sample::gaussian;
use crate::format::{Effort, registry};
use crate::forward::cpu::Matrix;
use crate::forward::{Place, Shaped};
use crate::round::{ErrorFeedback, Recoder};

/// Of the error that is left. One code that is rounded the other way changes the rest of its row, by a tenth at most in each of a dozen
/// rows. Without feedback the error is three times as large.
const AFTER_FEEDBACK: f32 = 0.05;

impl<B: Recoder> Cases<'_, B> {
    pub(super) fn predictions(&mut self) -> Result<()> {
        let backend = self.backend;
        let probabilities = backend.softmax(backend.scale(self.random(700, 3), &[1.0, 4.0, 0.1]));
        self.add("softmax", "logits", IN_F32, backend.duplicate(&probabilities))?;
        self.add("draw_gradients", "seeded", IN_F32, backend.draw_gradients(probabilities, 41))
    }

    pub(super) fn fast_products(&mut self) -> Result<()> {
        let backend = self.backend;
        // The rows of the left factor differ far more in size than an f16 can.
        let (left, right) = (backend.scale(self.random(45, 70), &[1e-9, 1.0, 1e9]), self.random(50, 45));
        let factors = [left.block(2..43, 3..70).transposed(), right.block(1..38, 4..45).transposed()];
        let mut sums = backend.zeros(72, 37);
        backend.add_fast_product(factors, -0.5, &mut sums, Place::Row(5));
        let by_row = MatRef::from_column_major_slice(&backend.to_vec(&sums)?, 72, 37).transpose().to_owned();
        self.add("pack_lines", "tiny-and-massive", IN_F16, backend.upload(by_row.as_ref()))?;
        self.add("pack_lines", "transposed", IN_F16, backend.fast_product([right.whole(), left.some_columns(1..2)]))
    }

    pub(super) fn other_scales(&mut self) -> Result<()> {
        // Blocks that are no whole words, and those with two scales and with four.
        for format in [&registry::Q4_0, &registry::Q2_K, &registry::TURBO3] {
            let whole = linear(&gaussian(&mut self.rng, 9 * 256, 0.05), 256, format)?;
            let scales =
                whole.weight.block_scales()?.into_iter().map(|scale| scale * f16::from_f32(0.5 + self.rng.f32()));
            let part = Linear { weight: whole.weight.with_block_scales(&Vec::from_iter(scales)), rows: 2..9, ..whole };
            self.add("set_scales", format.name(), IN_F32, self.backend.decode(&part, 1..6)?)?;
        }
        Ok(())
    }

    /// A format for each kind of code.
    pub(super) fn feedback(&mut self) -> Result<()> {
        const ROWS: usize = 12;
        use registry::{IQ1_M, IQ1_S, IQ2_S, IQ3_XXS, IQ4_NL, Q4_1};
        for (format, width) in
            [(&Q4_1, 288), (&IQ4_NL, 288), (&IQ2_S, 512), (&IQ3_XXS, 256), (&IQ1_S, 256), (&IQ1_M, 256)]
        {
            let (directions, mut hessian) = (gaussian(&mut self.rng, width * 64, 0.3), Matrix::zeros(width, width));
            let directions = MatRef::from_column_major_slice(&directions, width, 64);
            hessian
                .view_mut()
                .copy_from(directions * directions.transpose() + faer::Mat::<f32>::identity(width, width));
            let (mut errors, mut blocks) =
                (gaussian(&mut self.rng, ROWS * width, 0.05), vec![0; format.bytes_for(ROWS * width)]);
            format.encode(&errors, None, Effort::Normal, &mut blocks)?;
            let feedback = ErrorFeedback::new(self.backend, &hessian, 0.01, format)?.expect("the Hessian is sound");
            let (blocks, mut rounded) =
                (feedback.round(self.backend, format, &errors, blocks.repeat(2))?, vec![0.0; errors.len()]);
            format.decode(&blocks, &mut rounded)?;
            errors.iter_mut().zip(rounded).for_each(|(error, rounded)| *error -= rounded);
            let errors = MatRef::from_column_major_slice(&errors, width, ROWS);
            let loss = (errors.transpose() * hessian.view() * errors).diagonal().column_vector().sum();
            self.add("round_strip", format.name(), AFTER_FEEDBACK, self.matrix(&[loss], 1))?;
        }
        Ok(())
    }
}

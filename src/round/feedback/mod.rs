//! Error feedback (GPTQ, by Frantar and others): columns are rounded one at a time, and those still
//! to come make up for the error so far, as far as their inputs are correlated with it.
//!
//! With `H = L * L^T` the Hessian of the inputs, a row with errors `e` loses `|L^T e|^2`. Going from
//! the last column to the first, each term of that sum has one unknown left, so each rounding is
//! aimed at making its own term zero. `H` is never inverted.

mod factor;
mod panel;
mod points;
mod scalars;
#[cfg(test)]
mod tests;

pub use factor::{ErrorFeedback, feedback_kind};
use panel::{Panel, Rounder};
use rayon::prelude::*;

use crate::calibrate::STRIP;
use crate::error::Result;
use crate::format::scalar_grid::ScalarGrid;
use crate::format::{CodecError, Format};
use crate::forward::cpu::Matrix;
use crate::forward::{Backend, Shaped};

impl<M: Shaped> ErrorFeedback<M> {
    /// Chooses the codes of `blocks` again, under the scales that they have, and returns each row's loss. `weights` are
    /// whole rows. Threads take panels of `panel_rows`, and go through the strips of columns in step, so that what the
    /// errors so far add to a strip is one large product for the backend.
    pub fn round_gptq(
        &self,
        backend: &impl Backend<Matrix = M>,
        format: &'static Format,
        (weights, blocks): (&[f32], &mut [u8]),
        panel_rows: usize,
    ) -> Result<Vec<f32>> {
        let (factor, length) = (&self.factor, self.factor.order.len());
        let (rows, row_bytes) = (weights.len() / length, format.bytes_for(length));
        let start = |(weights, blocks)| -> Result<(Panel<'_>, Box<dyn Rounder>), CodecError> {
            match (format.scheme(), ScalarGrid::of(format)) {
                (Some(scheme), _) => points::start(factor, format, scheme, weights, blocks),
                (_, Some(grid)) => scalars::start(factor, grid, weights, blocks),
                _ => Err(CodecError::NoEncoder(format)),
            }
        };
        let panels = weights.par_chunks(panel_rows * length).zip(blocks.par_chunks(panel_rows * row_bytes));
        let mut panels = panels.map(start).collect::<Result<Vec<_>, _>>()?;

        // It holds a strip's compensation, and then its errors.
        let (mut passing, mut errors) = (Matrix::zeros(rows, STRIP.min(length)), backend.zeros(rows, length));
        for strip in self.cholesky.strips.iter().rev() {
            let (columns, mut passing) = (&strip.columns, passing.view_mut().subcols_mut(0, strip.columns.len()));
            let compensation = backend.product([errors.some_columns(columns.end..length), strip.below.whole()]);
            backend.download(&compensation, passing.as_mut())?;
            panels.par_iter_mut().zip(passing.as_mut().par_row_chunks_mut(panel_rows)).for_each(
                |((panel, rounder), own)| {
                    panel.round_strip(columns.clone(), own, &mut **rounder);
                },
            );
            backend.upload_to(passing.as_ref(), &mut errors, columns.start);
        }

        let finished = panels.into_par_iter().zip(blocks.par_chunks_mut(panel_rows * row_bytes));
        let losses = finished.flat_map_iter(|((panel, rounder), blocks)| {
            let recoded = rounder.finish();
            let rows = blocks.chunks_mut(row_bytes).zip(recoded.chunks(row_bytes)).zip(panel.losses);
            Vec::from_iter(rows.map(|((blocks, recoded), losses)| {
                // Where too much is clipped, feedback can run away. The loss without it is only an estimate.
                if losses.with < 2.0 * losses.without {
                    blocks.copy_from_slice(recoded);
                }
                losses.with.min(2.0 * losses.without)
            }))
        });
        Ok(losses.collect())
    }
}

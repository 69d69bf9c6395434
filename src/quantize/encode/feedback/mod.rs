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

pub use factor::{ErrorFeedback, damping};

use crate::format::scalar_grid::ScalarGrid;
use crate::format::{CodecError, Format};

impl ErrorFeedback {
    /// Chooses the codes of `blocks` again, under the scales that they have. `weights` are whole rows.
    /// Returns each row's loss.
    pub fn recode(&self, format: &'static Format, weights: &[f32], blocks: &mut [u8]) -> Result<Vec<f32>, CodecError> {
        let mut recoded = blocks.to_vec();
        let losses = match (format.scheme(), ScalarGrid::of(format)) {
            (Some(scheme), _) => points::recode(self, format, scheme, weights, &mut recoded)?,
            (_, Some(grid)) => scalars::recode(self, &grid, weights, &mut recoded)?,
            _ => return Err(CodecError::NoEncoder(format)),
        };
        let row_bytes = blocks.len() / losses.len();
        let rows = blocks.chunks_mut(row_bytes).zip(recoded.chunks(row_bytes));
        let finish = |((blocks, recoded), losses): ((&mut [u8], _), panel::Losses)| {
            // Where too much is clipped, feedback can run away. The loss without it is only an estimate.
            if losses.with < 2.0 * losses.without {
                blocks.copy_from_slice(recoded);
            }
            losses.with.min(2.0 * losses.without)
        };
        Ok(rows.zip(losses).map(finish).collect())
    }
}

//! Error feedback (GPTQ, by Frantar and others): columns are rounded one at a time, and those still
//! to come make up for the error so far, as far as their inputs are correlated with it.
//!
//! With `H = L * L^T` the Hessian of the inputs, a row with errors `e` loses `|L^T e|^2`. Going from
//! the last column to the first, each term of that sum has one unknown left, so each rounding is
//! aimed at making its own term zero. `H` is never inverted.

mod cpu;
mod factor;
mod gpu;
mod panel;
mod points;
mod scalars;
#[cfg(test)]
mod tests;

pub use factor::{LdlFactor, feedback_kind};
use rayon::prelude::*;

use crate::calibrate::Cholesky;
use crate::error::Result;
use crate::format::{CodecError, Format};
use crate::forward::TrainingBackend;
use crate::forward::cpu::{Matrix, dot};

/// A backend that chooses codes.
pub trait Recoder: TrainingBackend {
    /// What it needs of a factor, in its own memory.
    type Loaded: Send + Sync;

    fn load(&self, factor: &LdlFactor, cholesky: Cholesky<Self::Matrix>) -> Self::Loaded;

    /// How many rows of this length it best takes in one call.
    fn rows_at_once(&self, length: usize) -> usize;

    /// `weights` are whole rows, in the format's rotated domain. `blocks` has those rows once for each fit of their scales. It
    /// chooses their codes again, and returns each row's loss.
    fn recode(
        &self,
        feedback: &ErrorFeedback<Self>,
        format: &'static Format,
        weights: &[f32],
        blocks: &mut [u8],
    ) -> Result<Vec<f32>>;
}

/// The factored Hessian of one matrix's inputs.
pub struct ErrorFeedback<B: Recoder> {
    pub factor: LdlFactor,
    loaded: B::Loaded,
}

impl<B: Recoder> ErrorFeedback<B> {
    /// `damping` is a share of the median diagonal. None if no damping helps.
    pub fn new(backend: &B, hessian: &Matrix, damping: f32, format: &Format) -> Result<Option<Self>> {
        let factored = LdlFactor::new(backend, hessian, damping, format)?;
        Ok(factored.map(|(factor, cholesky)| Self { loaded: backend.load(&factor, cholesky), factor }))
    }

    /// `fits` has the blocks of these whole rows, once for each way of fitting their scales. Each row takes the one that does best
    /// once its codes are chosen again.
    pub fn round(&self, backend: &B, format: &'static Format, weights: &[f32], mut fits: Vec<u8>) -> Result<Vec<u8>> {
        let (costs, rotated) = (&self.factor.plain_costs, format.to_code_domain(weights));
        let (rows, row_bytes) = (weights.len() / costs.len(), format.bytes_for(costs.len()));
        let mut chosen = fits[..rows * row_bytes].to_vec();
        let losses = backend.recode(self, format, &rotated, &mut fits)?;

        let by_row = chosen.par_chunks_mut(row_bytes).zip(rotated.par_chunks(costs.len())).enumerate();
        by_row.try_for_each_init(
            || vec![0.0; costs.len()],
            |plain, (row, (blocks, weights))| {
                format.decode(blocks, plain)?;
                let mut errors = format.to_code_domain(plain).into_owned();
                errors.iter_mut().zip(weights).for_each(|(error, weight)| *error = (*error - weight).powi(2));
                // Where too much is clipped, feedback can run away. The loss without it is only an estimate.
                let lines = (row..losses.len()).step_by(rows).filter({
                    let (limit, losses) = (2.0 * dot(&errors, costs), &losses);
                    move |&line| losses[line] < limit
                });
                if let Some(best) = lines.min_by(|&a, &b| losses[a].total_cmp(&losses[b])) {
                    blocks.copy_from_slice(&fits[best * row_bytes..][..row_bytes]);
                }
                Ok::<_, CodecError>(())
            },
        )?;
        Ok(chosen)
    }
}

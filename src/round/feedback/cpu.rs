//! Choosing codes on the CPU. Threads take panels of rows, and go through the strips of columns in step, so that what the errors so
//! far add to a strip is one large product.

use rayon::prelude::*;

use super::panel::{Panel, Rounder};
use super::{ErrorFeedback, LdlFactor, Recoder, points, scalars};
use crate::calibrate::Cholesky;
use crate::error::Result;
use crate::format::scalar_grid::ScalarGrid;
use crate::format::{CodecError, Format};
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::{Backend, Shaped, TrainingBackend};

/// The most rows that a thread rounds together.
const PANEL_ROWS: usize = 256;

impl Recoder for Cpu {
    type Loaded = Cholesky<Activations>;

    fn load(&self, _: &LdlFactor, cholesky: Self::Loaded) -> Self::Loaded {
        cholesky
    }

    fn rows_at_once(&self, _: usize) -> usize {
        PANEL_ROWS * rayon::current_num_threads()
    }

    fn recode(
        &self,
        feedback: &ErrorFeedback<Self>,
        format: &'static Format,
        weights: &[f32],
        blocks: &mut [u8],
    ) -> Result<Vec<f32>> {
        let (factor, length, threads) = (&feedback.factor, feedback.factor.order.len(), rayon::current_num_threads());
        let (row_bytes, lines) = (format.bytes_for(length), blocks.len() / format.bytes_for(length));
        let panel_rows = lines.div_ceil(lines.div_ceil(threads * PANEL_ROWS) * threads).next_multiple_of(16);
        let start = |(index, blocks): (usize, &[u8])| -> Result<(Panel<'_>, Box<dyn Rounder>), CodecError> {
            let rows =
                Vec::from_iter(weights.chunks(length).cycle().skip(index * panel_rows).take(blocks.len() / row_bytes));
            let rounder = match (format.scheme(), ScalarGrid::of(format)) {
                (Some(scheme), _) => points::start(scheme, blocks, rows.len()),
                (_, Some(grid)) => scalars::start(grid, blocks, rows.len())?,
                _ => return Err(CodecError::NoEncoder(format)),
            };
            Ok((Panel::new(factor, &rows), rounder))
        };
        let mut panels =
            blocks.par_chunks(panel_rows * row_bytes).enumerate().map(start).collect::<Result<Vec<_>, _>>()?;

        let mut errors = self.zeros(lines, length);
        for strip in feedback.loaded.strips.iter().rev() {
            // It holds the strip's compensation, and then its errors.
            let mut passing = self.product([errors.some_columns(strip.columns.end..length), strip.below.whole()]);
            let parts = panels.par_iter_mut().zip(passing.matrix.view_mut().par_row_chunks_mut(panel_rows));
            parts.for_each(|((panel, rounder), own)| panel.round_strip(strip.columns.clone(), own, &mut **rounder));
            self.copy_to(passing.whole(), &mut errors, (0, strip.columns.start));
        }
        let finished = panels.into_par_iter().zip(blocks.par_chunks_mut(panel_rows * row_bytes));
        let losses = finished.flat_map_iter(|((panel, rounder), blocks)| {
            blocks.copy_from_slice(&rounder.finish());
            panel.losses
        });
        Ok(losses.collect())
    }
}

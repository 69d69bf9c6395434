//! Feedback for the formats that have a code for each weight.

use super::factor::LdlFactor;
use super::panel::{Panel, Rounder};
use crate::calibrate::STRIP;
use crate::format::CodecError;
use crate::format::scalar_grid::{GROUP, ScalarGrid, ScaleAndOffset};
use crate::format::simd::{self, with_simd};

/// Rows whose codes are packed together, so that reading them across the columns stays in the cache.
const BAND_ROWS: usize = 16;

/// Lines and codes are held a column after another, in the matrix's own order.
struct Scalars {
    grid: ScalarGrid,
    blocks: Vec<u8>,
    rows: usize,
    lines: Vec<ScaleAndOffset>,
    codes: Vec<u8>,
    /// One column's targets, and then their values.
    values: Vec<f32>,
}

pub fn start(grid: ScalarGrid, blocks: &[u8], rows: usize) -> Result<Box<dyn Rounder>, CodecError> {
    let by_row = grid.lines(blocks)?;
    let groups = by_row.len() / rows;
    let lines = (0..groups).flat_map(|group| by_row[group..].iter().step_by(groups)).copied().collect();
    let (codes, values) = (vec![0; GROUP * by_row.len()], vec![0.0; rows]);
    Ok(Box::new(Scalars { grid, blocks: blocks.to_vec(), rows, lines, codes, values }))
}

impl Rounder for Scalars {
    fn run(&self) -> usize {
        1
    }

    fn round(&mut self, panel: &mut Panel<'_>, j: usize) {
        let (LdlFactor { order, pivots, .. }, grid, rows) = (panel.factor, &self.grid, self.rows);
        let (lines, codes) =
            (&self.lines[order[j] / GROUP * rows..][..rows], &mut self.codes[order[j] * rows..][..rows]);
        let (errors, compensation) = (panel.errors.column_mut(j), panel.compensation.column(j % STRIP));
        let (pivot, losses, values) = (pivots[j], &mut panel.losses[..rows], &mut self.values);
        values
            .iter_mut()
            .zip(errors.iter().zip(compensation))
            .for_each(|(target, (weight, compensation))| *target = weight + compensation);
        grid.round(lines, values, codes);
        with_simd!(simd::level(), _ => {
            for ((error, loss), (value, compensation)) in errors.iter_mut().zip(losses).zip(values.iter().zip(compensation)) {
                *error -= value;
                *loss += pivot * (*error + compensation) * (*error + compensation);
            }
        });
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        let Self { grid, mut blocks, rows, codes, .. } = *self;
        let (length, row_bytes) = (codes.len() / rows, blocks.len() / rows);
        for (band, blocks) in blocks.chunks_mut(BAND_ROWS * row_bytes).enumerate() {
            let mut by_row = vec![0; blocks.len() / row_bytes * length];
            for (column, codes) in codes.chunks(rows).enumerate() {
                let places = by_row[column..].iter_mut().step_by(length);
                places.zip(&codes[band * BAND_ROWS..]).for_each(|(place, code)| *place = *code);
            }
            grid.set_codes(blocks, &by_row);
        }
        blocks
    }
}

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
    /// One column without feedback, and then with it.
    rounded: Vec<f32>,
}

pub fn start<'a>(
    factor: &'a LdlFactor,
    grid: ScalarGrid,
    weights: &[f32],
    blocks: &[u8],
) -> Result<(Panel<'a>, Box<dyn Rounder>), CodecError> {
    let (rows, groups) = (weights.len() / factor.order.len(), factor.order.len() / GROUP);
    let (mut lines, mut by_row) = (Vec::with_capacity(groups * rows), Vec::new());
    for blocks in blocks.chunks(blocks.len() / rows) {
        by_row.push(grid.lines(blocks)?);
    }
    (0..groups).for_each(|group| lines.extend(by_row.iter().map(|row| row[group])));
    let panel = Panel::new(factor, &grid.rotated(weights));
    let (codes, rounded) = (vec![0; weights.len()], vec![0.0; 2 * rows]);
    Ok((panel, Box::new(Scalars { grid, blocks: blocks.to_vec(), rows, lines, codes, rounded })))
}

impl Rounder for Scalars {
    fn run(&self) -> usize {
        1
    }

    fn round(&mut self, panel: &mut Panel<'_>, j: usize) {
        let (LdlFactor { order, pivots, diagonal, .. }, grid, rows) = (panel.factor, &self.grid, self.rows);
        let (lines, codes) =
            (&self.lines[order[j] / GROUP * rows..][..rows], &mut self.codes[order[j] * rows..][..rows]);
        let (errors, compensation) = (panel.errors.column_mut(j), panel.compensation.column(j % STRIP));
        let (pivot, plain_cost, losses) = (pivots[j], diagonal[j].max(pivots[j]), &mut panel.losses[..rows]);
        let (plain, values) = self.rounded.split_at_mut(rows);
        plain.copy_from_slice(errors);
        grid.round(lines, plain, codes);
        values
            .iter_mut()
            .zip(errors.iter().zip(compensation))
            .for_each(|(target, (weight, compensation))| *target = weight + compensation);
        grid.round(lines, values, codes);
        with_simd!(simd::level(), _ => {
            let rounded = plain.iter().zip(&*values).zip(compensation);
            for ((error, loss), ((plain, value), compensation)) in errors.iter_mut().zip(losses).zip(rounded) {
                loss.without += plain_cost * (*error - plain) * (*error - plain);
                *error -= value;
                loss.with += pivot * (*error + compensation) * (*error + compensation);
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

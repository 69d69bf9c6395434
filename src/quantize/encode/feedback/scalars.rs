//! Feedback for the formats that have a code for each weight.

use super::factor::Terms;
use super::panel::{Panel, Rounder};
use crate::calibrate::STRIP;
use crate::format::CodecError;
use crate::format::scalar_grid::{GROUP, Line, ScalarGrid};

/// Rows whose codes are packed together, so that reading them across the columns stays in the cache.
const BAND_ROWS: usize = 16;

/// Lines and codes are held a column after another, in the matrix's own order.
struct Scalars {
    grid: ScalarGrid,
    blocks: Vec<u8>,
    rows: usize,
    lines: Vec<Line>,
    codes: Vec<u8>,
}

pub fn start<'a>(
    terms: &'a Terms,
    grid: ScalarGrid,
    weights: &[f32],
    blocks: &[u8],
) -> Result<(Panel<'a>, Box<dyn Rounder>), CodecError> {
    let (rows, groups) = (weights.len() / terms.order.len(), terms.order.len() / GROUP);
    let (mut lines, mut by_row) = (Vec::with_capacity(groups * rows), Vec::new());
    for blocks in blocks.chunks(blocks.len() / rows) {
        by_row.push(grid.lines(blocks)?);
    }
    (0..groups).for_each(|group| lines.extend(by_row.iter().map(|row| row[group])));
    let panel = Panel::new(terms, &grid.rotated(weights));
    Ok((panel, Box::new(Scalars { grid, blocks: blocks.to_vec(), rows, lines, codes: vec![0; weights.len()] })))
}

impl Rounder for Scalars {
    fn run(&self) -> usize {
        1
    }

    fn round(&mut self, panel: &mut Panel<'_>, j: usize) {
        let (Terms { order, pivots, diagonal, .. }, grid, rows) = (panel.terms, &self.grid, self.rows);
        let (lines, codes) =
            (&self.lines[order[j] / GROUP * rows..][..rows], &mut self.codes[order[j] * rows..][..rows]);
        let (errors, pull) = (panel.errors.column_mut(j), panel.pull.column(j % STRIP));
        let (pivot, plain_cost, losses) = (pivots[j], diagonal[j].max(pivots[j]), &mut panel.losses[..rows]);
        for row in 0..rows {
            let (weight, target) = (errors[row], errors[row] + pull[row]);
            let ((value, code), (plain, _)) = (grid.nearest(lines[row], target), grid.nearest(lines[row], weight));
            (errors[row], codes[row]) = (weight - value, code);
            losses[row].with += pivot * (target - value).powi(2);
            losses[row].without += plain_cost * (weight - plain).powi(2);
        }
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

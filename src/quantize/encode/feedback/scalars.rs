//! Feedback for the formats that have a code for each weight.

use super::factor::ErrorFeedback;
use super::panel::{Losses, Panel};
use crate::format::CodecError;
use crate::format::scalar_grid::{GROUP, ScalarGrid};

pub fn recode(
    feedback: &ErrorFeedback,
    grid: &ScalarGrid,
    weights: &[f32],
    blocks: &mut [u8],
) -> Result<Vec<Losses>, CodecError> {
    let ErrorFeedback { order, pivots, diagonal, .. } = feedback;
    let (rows, groups) = (weights.len() / order.len(), order.len() / GROUP);
    let mut weights = weights.to_vec();
    grid.rotate(&mut weights);
    let by_row = grid.lines(blocks)?;
    let lines: Vec<_> = (0..groups * rows).map(|index| by_row[index % rows * groups + index / rows]).collect();

    let mut codes = vec![0; weights.len()];
    let losses = Panel::round(feedback, &weights, 1, |panel, column| {
        let (lines, codes) = (&lines[order[column] / GROUP * rows..][..rows], &mut codes[column * rows..][..rows]);
        let (errors, pull) = (panel.errors.column_mut(column), panel.pull.column(column));
        for row in 0..rows {
            let (weight, target) = (errors[row], errors[row] + pull[row]);
            let ((value, code), (plain, _)) = (grid.nearest(lines[row], target), grid.nearest(lines[row], weight));
            (errors[row], codes[row]) = (weight - value, code);
            panel.losses[row].with += pivots[column] * (target - value).powi(2);
            panel.losses[row].without += diagonal[column].max(pivots[column]) * (weight - plain).powi(2);
        }
    });

    let (row_bytes, mut in_row) = (blocks.len() / rows, vec![0; order.len()]);
    for (row, blocks) in blocks.chunks_mut(row_bytes).enumerate() {
        order.iter().enumerate().for_each(|(j, &column)| in_row[column] = codes[j * rows + row]);
        grid.set_codes(blocks, &in_row);
    }
    Ok(losses)
}

//! Feedback for the formats that round a run of weights at once (block LDLQ, as in QuIP# by Tseng and others).
//!
//! A run aims at the values that would make all of its own terms of the loss zero. Its search weighs each column by the
//! diagonal of those terms' Hessian, and leaves out the cross terms.

use super::factor::ErrorFeedback;
use super::panel::{Losses, Panel};
use crate::format::codebook::{RUN, Scheme};
use crate::format::{CodecError, Format};

pub fn recode(
    feedback: &ErrorFeedback,
    format: &'static Format,
    scheme: &Scheme,
    weights: &[f32],
    blocks: &mut [u8],
) -> Result<Vec<Losses>, CodecError> {
    let ErrorFeedback { order, pivots, diagonal, lower } = feedback;
    let (rows, mut plain) = (weights.len() / order.len(), vec![0.0; weights.len()]);
    format.decode(blocks, &mut plain)?;

    let mut values = vec![0.0; RUN * rows];
    let mut losses = Panel::round(feedback, weights, RUN, |panel, first| {
        // What an error in column `i` adds to the term of column `j`.
        let share = |i: usize, j: usize| lower.column(first + j)[first + i];
        for j in (0..RUN).rev() {
            let (own, later) = values[j * rows..].split_at_mut(rows);
            own.copy_from_slice(panel.pull.column(first + j));
            (j + 1..).zip(later.chunks(rows)).for_each(|(i, later)| add(own, -share(i, j), later));
        }
        values.chunks_mut(rows).zip(first..).for_each(|(offsets, j)| add(offsets, 1.0, panel.errors.column(j)));
        let costs = std::array::from_fn(|i| (0..=i).map(|j| pivots[first + j] * share(i, j).powi(2)).sum());
        scheme.recode(blocks, order[first], &costs, &mut values);

        for (j, values) in values.chunks(rows).enumerate().rev() {
            add(panel.errors.column_mut(first + j), -1.0, values);
            let term = panel.pull.column_mut(first + j);
            (j..RUN).for_each(|i| add(term, share(i, j), panel.errors.column(first + i)));
            panel
                .losses
                .iter_mut()
                .zip(term)
                .for_each(|(losses, term)| losses.with += pivots[first + j] * term.powi(2));
        }
    });
    for (losses, (weights, plain)) in losses.iter_mut().zip(weights.chunks(order.len()).zip(plain.chunks(order.len())))
    {
        let loss =
            |(j, &column): (usize, &usize)| diagonal[j].max(pivots[j]) * (weights[column] - plain[column]).powi(2);
        losses.without = order.iter().enumerate().map(loss).sum();
    }
    Ok(losses)
}

fn add(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

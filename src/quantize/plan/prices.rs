//! How much KL divergence a type causes in a tensor, by the gradients that were measured there.

use super::sample::Sample;
use crate::calibrate::fisher::{Factors, TensorFisher};
use crate::error::Result;
use crate::format::measure::SquaredError;
use crate::model::Tensor;
use crate::model::importance::Columns;
use crate::quantize::encode::Encoding;
use crate::round::Costs;

/// A few rows may matter far more than the rest, so this takes more than an even sample does.
const LEAST_ROWS: u64 = 24;

pub struct Prices<'a> {
    /// For each way in which it is used, some of its rows, and what the square of an error in each of their weights stands for.
    samples: Vec<(Sample<'a>, Vec<f32>)>,
    fisher: &'a TensorFisher,
}

impl<'a> Prices<'a> {
    /// None for a tensor with no gradients.
    pub fn of(tensor: &'a Tensor, costs: &'a Costs) -> Result<Option<Self>> {
        let Some(fisher) = costs.fisher.of(tensor) else { return Ok(None) };
        let feedback = costs.after_feedback.of(tensor).zip(costs.squares.of(tensor));
        let uses =
            [(&fisher.products, feedback.map(|(after, before)| [&**after, &**before])), (&fisher.look_ups, None)];
        let uses = uses.into_iter().filter(|(factors, _)| factors.rows.iter().any(|&row| row > 0.0));
        let samples = uses.map(|(factors, feedback)| sample(tensor, factors, feedback)).collect::<Result<_>>()?;
        Ok(Some(Self { samples, fisher }))
    }

    /// The divergence to expect from an encoding.
    pub fn price(&self, encoding: &Encoding) -> f64 {
        let in_inputs = encoding.format.input_block().and_then(|block| self.fisher.input_rounding.get(&block));
        let of_sample = |(sample, costs): &(Sample<'_>, Vec<f32>)| {
            Some(SquaredError::weighted(&sample.weights, &sample.round_trip(encoding)?, costs).error)
        };
        self.samples.iter().map(of_sample).sum::<Option<f64>>().map_or(f64::MAX, |kld| kld + in_inputs.unwrap_or(&0.0))
    }
}

/// Rows are drawn in proportion to their factors, so each stands for an equal share. `feedback` is what errors cost with it
/// and without.
fn sample<'a>(
    tensor: &'a Tensor,
    factors: &Factors,
    feedback: Option<[&Columns; 2]>,
) -> Result<(Sample<'a>, Vec<f32>)> {
    let (width, matrix_rows) = (tensor.row_length() as usize, (tensor.rows() / tensor.experts()) as usize);
    let count = Sample::size(tensor, LEAST_ROWS);
    let (each, mut so_far, mut rows) = (factors.rows.iter().sum::<f64>() / count as f64, 0.0, Vec::new());
    for (row, factor) in factors.rows.iter().enumerate() {
        so_far += factor;
        rows.resize((so_far / each).round() as usize, row);
    }
    let sample = Sample::of_rows(tensor, rows.iter().map(|&row| row as u64))?;

    let taken = sample.weights.len() / rows.len();
    let of_row = |&row: &usize| factors.column_shares(row / matrix_rows, width).take(taken);
    let mut costs = Vec::from_iter(rows.iter().flat_map(of_row).map(|share| (share * each) as f32));
    if let Some(feedback) = feedback {
        let [after, before] = feedback.map(|columns| sample.spread(columns));
        for ((cost, after), before) in costs.iter_mut().zip(after).zip(before) {
            *cost *= (after / before).min(1.0);
        }
    }
    Ok((sample, costs))
}

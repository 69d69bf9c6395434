//! A guess at how much KL divergence an error in each tensor causes, for runs that take no gradients.
//!
//! The factors were measured by quantizing one role at a time in GPT-2 and SmolLM2-135M.

use super::sample::Sample;
use crate::arch::{MatrixRole, MatrixRoles, Role};
use crate::format::Format;
use crate::format::measure::{SquaredError, median};
use crate::model::importance::{Columns, Origin};
use crate::quantize::encode::Encoding;

/// A column whose importance is more than so many times the median has huge inputs.
const HUGE: f32 = 16.0;
/// Not measured, as both models are tied: a looked-up row is taken for one layer's output.
const LOOK_UP_FACTOR: f64 = 0.5;

/// Judges what the types do to one sample.
pub struct Sensitivity<'a> {
    sample: Sample<'a>,
    role: MatrixRole,
    factor: f64,
    /// What the output matrix's products are multiplied by.
    logit_scale: f64,
    /// For each weight.
    importance: Vec<f32>,
    /// Mean square inputs.
    squares: Vec<f32>,
    /// The size of the rows' outputs.
    energy: f64,
    /// The importance and that size without the huge inputs, which come from few tokens or hardly vary.
    /// Beside those any error looks small, and it is not small beside what else the matrix does.
    ordinary_importance: Vec<f32>,
    ordinary_energy: f64,
}

impl<'a> Sensitivity<'a> {
    pub fn new(sample: Sample<'a>, columns: Option<&Columns>, roles: &MatrixRoles<'_>) -> Self {
        let (role, weights) = (roles.get(sample.tensor), &sample.weights);
        let importance = columns.map_or_else(|| vec![1.0; weights.len()], |columns| sample.spread(columns));
        let cap = HUGE * median(&importance[..importance.len() / sample.starts.len()]);
        let ordinary_importance = Vec::from_iter(importance.iter().map(|value| value.min(cap)));
        // Then it is only the squared gains of the norm before.
        let is_estimated = columns.is_some_and(|columns| columns.origin == Origin::Estimated);
        Self {
            factor: factor(&role, roles.layers),
            role,
            logit_scale: roles.logit_scale.into(),
            squares: if is_estimated { peaks_from_gains(&importance) } else { importance.clone() },
            energy: energy(weights, &importance),
            ordinary_energy: energy(weights, &ordinary_importance),
            importance,
            ordinary_importance,
            sample,
        }
    }

    /// The divergence to expect from an encoding.
    pub fn price(&self, encoding: &Encoding) -> f64 {
        self.sample.round_trip(encoding).map_or(f64::MAX, |decoded| self.predicted_kld(encoding.format, &decoded))
    }

    fn predicted_kld(&self, format: &Format, decoded: &[f32]) -> f64 {
        let Sample { starts, weights, .. } = &self.sample;
        let error = |importance: &[f32]| SquaredError::weighted(weights, decoded, importance).error;
        let in_inputs =
            if self.role.role == Role::Embedding { 0.0 } else { input_rounding(format, weights, &self.squares) };
        let whole = error(&self.importance) + in_inputs;
        let relative = (whole / self.energy).max(error(&self.ordinary_importance) / self.ordinary_energy);
        if self.role.role != Role::Output {
            return self.factor * relative;
        }
        // Logits are in nats, so here the error counts as it is, and not relative to the weights.
        let in_logits = self.factor * self.logit_scale.powi(2) * whole / starts.len() as f64;
        let looked_up = SquaredError::between(weights, decoded);
        let in_lookups = LOOK_UP_FACTOR * looked_up.error / looked_up.original.max(f64::MIN_POSITIVE);
        if self.role.is_looked_up { in_logits.max(in_lookups) } else { in_logits }
    }
}

fn factor(role: &MatrixRole, layers: u64) -> f64 {
    let in_all_layers = match role.role {
        Role::Output => return 0.2,
        Role::Embedding => return LOOK_UP_FACTOR,
        Role::Value if role.is_fused_qkv => 4.5,
        Role::Query | Role::Key | Role::AttentionOutput => 0.9,
        Role::Value => 2.0,
        Role::Up | Role::Gate => 2.7,
        // Neither model has these.
        Role::RecurrentOutput | Role::Other => 2.7,
        Role::Down => 3.0,
    };
    in_all_layers / layers as f64
}

fn energy(weights: &[f32], importance: &[f32]) -> f64 {
    let mean_importance = importance.iter().copied().map(f64::from).sum::<f64>() / importance.len() as f64;
    // Where a few inputs are huge, so are a few rows' outputs, and a sample misses those.
    let least = mean_importance * SquaredError::between(weights, weights).original / 4.0;
    SquaredError::weighted(weights, weights, importance).original.max(least).max(f64::MIN_POSITIVE)
}

/// Where inputs are rounded in blocks, one huge input costs its whole block precision, however many bits the weights
/// have. Returns the `importance * error^2` that this amounts to.
fn input_rounding(format: &Format, weights: &[f32], squares: &[f32]) -> f64 {
    let Some(block) = format.input_block() else { return 0.0 };
    let in_block = |(weights, squares): (&[f32], &[f32])| {
        let sum = |values: &mut dyn Iterator<Item = f32>| values.map(f64::from).sum::<f64>();
        // The largest of many ordinary inputs is about three times their RMS.
        let ordinary_peak = 9.0 * sum(&mut squares.iter().copied()) / block as f64;
        let peak = ordinary_peak.max(squares.iter().copied().fold(0.0, f32::max).into());
        peak / (12.0 * 127.0 * 127.0) * sum(&mut weights.iter().map(|weight| weight * weight))
    };
    weights.chunks(block).zip(squares.chunks(block)).map(in_block).sum()
}

/// Mean square inputs from squared gains alone. In GPT-2 the values under a norm's largest gains are
/// themselves about as far above the rest, so that is assumed.
fn peaks_from_gains(squared_gains: &[f32]) -> Vec<f32> {
    let typical = median(squared_gains).max(f32::MIN_POSITIVE);
    squared_gains.iter().map(|square| (square * (square / typical).max(1.0)).min(f32::MAX)).collect()
}

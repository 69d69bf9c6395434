//! How much KL divergence an error in each tensor causes.
//!
//! The factors were measured by quantizing one role at a time in GPT-2 and SmolLM2-135M.

use crate::arch::{MatrixRole, MatrixRoles, Role};
use crate::error::Result;
use crate::format::Format;
use crate::format::measure::{SquaredError, median};
use crate::model::Tensor;
use crate::model::importance::{Columns, Origin};
use crate::model::reader::Reader;
use crate::quantize::encode::Encoding;

/// One row in so many is sampled, within these bounds.
const SAMPLE_STRIDE: u64 = 48;
const SAMPLE_ROWS: std::ops::RangeInclusive<u64> = 8..=512;
/// Of a longer row, only so much is sampled: a multiple of every block.
const SAMPLE_COLUMNS: u64 = 1 << 16;
/// A column whose importance is more than so many times the median has huge inputs.
const HUGE: f32 = 16.0;
/// Not measured, as both models are tied: a looked-up row is taken for one layer's output.
const LOOK_UP_FACTOR: f64 = 0.5;

/// Some rows of a tensor, with a value for each weight.
pub struct Sample<'a> {
    tensor: &'a Tensor,
    /// Where in the tensor each row starts.
    pub starts: Vec<u64>,
    pub weights: Vec<f32>,
    importance: Vec<f32>,
    /// What an error costs: the importance, less what feedback makes up for.
    costs: Vec<f32>,
    /// Whether the importance is only the squared gains of the norm before.
    is_estimated: bool,
}

impl<'a> Sample<'a> {
    /// `costs` weighs errors in place of `importance`, where feedback will make up for part of them.
    pub fn of(tensor: &'a Tensor, importance: Option<&Columns>, costs: Option<&Columns>) -> Result<Self> {
        let (length, rows) = (tensor.row_length(), tensor.rows());
        let count = (rows / SAMPLE_STRIDE).clamp(*SAMPLE_ROWS.start(), *SAMPLE_ROWS.end()).min(rows);
        let columns = length.min(SAMPLE_COLUMNS);
        // The golden ratio spreads the rows evenly, and falls in step with no pattern of heads.
        let start_of = |turn: u64| ((turn as f64 * 0.618_033_988_749_895).fract() * rows as f64) as u64 * length;
        let starts: Vec<_> = (1..=count).map(start_of).collect();

        let (mut reader, mut weights) = (Reader::default(), Vec::new());
        for &start in &starts {
            weights.extend_from_slice(reader.decode_finite(tensor, &(start..start + columns))?);
        }
        let spread = |columns: Option<&Columns>| {
            columns.map_or_else(|| vec![1.0; weights.len()], |columns| columns.for_runs(tensor, &starts, weights.len()))
        };
        let is_estimated = importance.is_some_and(|columns| columns.origin == Origin::Estimated);
        Ok(Self { tensor, importance: spread(importance), costs: spread(costs), starts, weights, is_estimated })
    }
}

/// Judges what the types do to one sample.
pub struct Sensitivity<'a> {
    sample: &'a Sample<'a>,
    role: MatrixRole,
    factor: f64,
    /// What the output matrix's products are multiplied by.
    logit_scale: f64,
    /// Mean square inputs.
    squares: Vec<f32>,
    /// The size of the rows' outputs.
    energy: f64,
    /// The costs and that size without the huge inputs, which come from few tokens or hardly vary.
    /// Beside those any error looks small, and it is not small beside what else the matrix does.
    ordinary_costs: Vec<f32>,
    ordinary_energy: f64,
}

impl<'a> Sensitivity<'a> {
    pub fn new(sample: &'a Sample<'a>, roles: &MatrixRoles<'_>) -> Self {
        let role = roles.get(sample.tensor);
        let Sample { weights, importance, costs, .. } = sample;
        let cap = HUGE * median(&importance[..importance.len() / sample.starts.len()]);
        let capped = |values: &[f32]| values.iter().map(|value| value.min(cap)).collect::<Vec<_>>();
        Self {
            sample,
            factor: factor(&role, roles.layers),
            role,
            logit_scale: roles.logit_scale.into(),
            squares: if sample.is_estimated { peaks_from_gains(importance) } else { importance.clone() },
            energy: energy(weights, importance),
            ordinary_costs: capped(costs),
            ordinary_energy: energy(weights, &capped(importance)),
        }
    }

    /// The divergence to expect from an encoding.
    pub fn price(&self, encoding: &Encoding) -> f64 {
        let (Sample { starts, weights, .. }, format) = (self.sample, encoding.format);
        let (mut blocks, mut decoded) = (vec![0; format.bytes_for(weights.len())], vec![0.0; weights.len()]);
        let encoded = encoding.encode_sample(self.sample.tensor, starts, weights, &mut blocks);
        encoded
            .and_then(|_| format.decode(&blocks, &mut decoded))
            .map_or(f64::MAX, |()| self.predicted_kld(format, &decoded))
    }

    fn predicted_kld(&self, format: &Format, decoded: &[f32]) -> f64 {
        let Sample { starts, weights, costs, .. } = self.sample;
        let error = |costs: &[f32]| SquaredError::weighted(weights, decoded, costs).error;
        let in_inputs =
            if self.role.role == Role::Embedding { 0.0 } else { input_rounding(format, weights, &self.squares) };
        let whole = error(costs) + in_inputs;
        let relative = (whole / self.energy).max(error(&self.ordinary_costs) / self.ordinary_energy);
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

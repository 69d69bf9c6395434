//! Choosing the scales that move quantization noise away from the columns whose inputs are large, as SmoothQuant (Xiao
//! and others) and AWQ (Lin and others) do.
//!
//! With `c` a column's mean square input and `w` its mean square weight, its scale is `(c / w)^strength`. A strength of
//! 1/4 is best for noise that is even across a block, as after a rotation.

use std::collections::{BTreeMap, HashMap};

use super::scales::Scales;
use super::weight_stats::WeightStats;
use crate::arch::{Network, Producer, Site, SiteId, SiteTable, from_eighths, to_eighths};
use crate::base::monitor::{Monitor, Stage};
use crate::error::Result;
use crate::format::measure::median;
use crate::format::sample::typical_error;
use crate::format::{Format, registry};
use crate::model::Tensor;
use crate::model::importance::Importance;

/// For most types, and for a tensor whose type is not known yet or is a float that may be quantized later.
const GENERAL_STRENGTH: f32 = 0.15;
/// A site that would get less is left alone.
const LEAST_STRENGTH: f32 = 0.03;
/// This share of the median is added to each mean square input, since a short text says little about the small ones.
const INPUT_FLOOR: f32 = 0.5;

/// No scale takes the largest weight of a row or a column, or a gain, beyond these: half of f16's largest number, and
/// 16 times its least normal one, which leaves a block's own scale some precision.
const LARGEST: f32 = 32752.0;
const SMALLEST: f32 = 1.0 / 1024.0;
/// Only the RMS of an activation is known. One that comes from a single token in 4096 peaks at this many times that.
const PEAK_OVER_RMS: f32 = 64.0;
const MOST_EIGHTHS: f32 = 64.0;

/// The type that a tensor will have, if that is known.
pub type PlannedType<'a> = &'a dyn Fn(&Tensor) -> Option<&'static Format>;

/// How strongly each site that is worth equalizing will be.
pub struct Equalizer<'a> {
    network: &'a Network,
    strengths: Vec<(SiteId, f32)>,
}

impl<'a> Equalizer<'a> {
    /// Reads a few rows of each matrix.
    pub fn new(network: &'a Network, planned: PlannedType<'_>) -> Result<Self> {
        let (mut strengths, mut typical_errors) = (Vec::new(), HashMap::new());
        for id in network.sites() {
            let site = network.site(id);
            let (Some(producer), strength) = (&site.producer, site_strength(&site, planned)) else { continue };
            let mut is_movable = strength >= LEAST_STRENGTH;
            for matrix in site.all_consumers().chain(producer.matrix()) {
                is_movable = is_movable && !is_on_grid(matrix, planned(matrix), &mut typical_errors)?;
            }
            strengths.extend(is_movable.then_some((id, strength)));
        }
        Ok(Self { network, strengths })
    }

    /// Whether no site is worth it.
    pub fn is_idle(&self) -> bool {
        self.strengths.is_empty()
    }

    /// Whether `inputs` has something for every site.
    pub fn is_covered_by(&self, inputs: &Importance) -> bool {
        self.strengths
            .iter()
            .all(|&(id, _)| self.network.site(id).all_consumers().any(|matrix| inputs.of(matrix).is_some()))
    }

    /// Scales that touch the tensors, and take the room, that the real ones will: enough to show a plan.
    pub fn stand_in(&self) -> Scales {
        let entries = self.strengths.iter().map(|&(id, _)| (id, vec![1; self.network.site(id).columns()]));
        Scales(SiteTable::new(self.network, &entries.collect()))
    }

    /// Reads each matrix once.
    pub fn scales(&self, inputs: &Importance, monitor: &dyn Monitor) -> Result<Scales> {
        monitor.start(Stage::Equalizing, self.strengths.len() as u64);
        let mut entries = BTreeMap::new();
        for layer in self.strengths.chunk_by(|a, b| a.0.layer == b.0.layer) {
            // A producer's matrix is a consumer at the site before, so its statistics are kept for the layer.
            let mut stats = HashMap::new();
            for &(id, strength) in layer {
                monitor.check_interrupted()?;
                let site = self.network.site(id);
                let producer = site.producer.as_ref().expect("only such sites have a strength");
                for matrix in site.all_consumers().chain(producer.matrix()) {
                    if !stats.contains_key(&matrix.name) {
                        stats.insert(matrix.name.clone(), WeightStats::of(matrix)?);
                    }
                }
                let Some(columns) = Columns::of(&site, producer, inputs, &stats) else { continue };
                let chosen = columns.scales(producer, strength, &output_peaks(producer, &stats)?);
                let largest = from_eighths(chosen.iter().copied().max().unwrap_or(0).into());
                for consumer in site.all_consumers() {
                    let stats = stats.get_mut(&consumer.name).expect("it was read above");
                    stats.row_peaks.iter_mut().for_each(|peak| *peak *= largest.max(1.0));
                }
                entries.insert(id, chosen);
                monitor.advance(1);
            }
        }
        Ok(Scales(SiteTable::new(self.network, &entries)))
    }
}

/// By KL divergence on GPT-2 and SmolLM2-135M.
fn strength(format: &Format) -> f32 {
    match format.name() {
        _ if format.rotate_input.is_some() => 0.25,
        // The types with a minimum as well as a scale measure no better for it.
        "q2_k" | "q4_k" | "q5_k" | "q4_1" | "q5_1" => 0.0,
        _ if format.scheme().is_some() => 0.08,
        _ => GENERAL_STRENGTH,
    }
}

/// The consumers' strengths, each counted by the noise that its type adds.
fn site_strength(site: &Site<'_>, planned: PlannedType<'_>) -> f32 {
    let (mut sum, mut total_noise) = (0.0, 0.0);
    for consumer in site.all_consumers() {
        let (strength, bits) =
            planned(consumer).map_or((GENERAL_STRENGTH, 4.0), |to| (strength(to), to.bits_per_weight()));
        let noise = consumer.weights() as f64 * libm::exp2(-2.0 * bits);
        (sum, total_noise) = (sum + noise * f64::from(strength), total_noise + noise);
    }
    (sum / total_noise) as f32
}

/// Whether the type that a matrix will have, or else q4_0, holds it far better than chance: it was trained for that
/// type, or has been quantized to it already.
fn is_on_grid(
    matrix: &Tensor,
    planned: Option<&'static Format>,
    typical_errors: &mut HashMap<&'static str, Option<f64>>,
) -> Result<bool> {
    let format = planned.filter(|format| format.is_quantized()).unwrap_or(&registry::Q4_0);
    let typical = *typical_errors.entry(format.name()).or_insert_with(|| typical_error(format));
    match typical {
        _ if format == matrix.format() => Ok(true),
        Some(typical) if format.fits_row(matrix.row_length()) => {
            Ok(matrix.sample_error(format)?.is_some_and(|error| error < typical / 8.0))
        }
        _ => Ok(false),
    }
}

/// For each output of a producer, the largest of the values that a scale would divide.
fn output_peaks(producer: &Producer<'_>, stats: &HashMap<Vec<u8>, WeightStats>) -> Result<Vec<(f32, f32)>> {
    let (weights, bias, outputs) = match producer {
        Producer::Norm(norm) => (norm.gain.to_vec()?, &norm.bias, Vec::from_iter(0..producer.outputs())),
        Producer::Rows { linear, .. } => {
            (stats[&linear.weight.name].row_peaks.clone(), &linear.bias, linear.all_rows().collect())
        }
    };
    let biases = bias.as_ref().map(Tensor::to_vec).transpose()?.unwrap_or_default();
    Ok(outputs
        .into_iter()
        .map(|output| (weights[output].abs(), biases.get(output).map_or(0.0, |bias| bias.abs())))
        .collect())
}

/// What is known of the consumers' columns, gathered by the output of the producer that they take.
struct Columns {
    site_columns: usize,
    /// Outputs that are judged against each other: all of them, or one expert's.
    group: usize,
    inputs: Vec<f32>,
    squares: Vec<f32>,
    peaks: Vec<f32>,
}

impl Columns {
    /// None if no consumer's inputs were measured.
    fn of(
        site: &Site<'_>,
        producer: &Producer<'_>,
        inputs: &Importance,
        stats: &HashMap<Vec<u8>, WeightStats>,
    ) -> Option<Self> {
        let (site_columns, outputs) = (site.columns(), producer.outputs());
        let by_output = |totals: &mut Vec<f32>, values: &[f32], combine: fn(f32, f32) -> f32| {
            for (index, &value) in values.iter().enumerate() {
                let total = &mut totals[producer.output_for(index % site_columns)];
                *total = combine(*total, value);
            }
        };
        let group = outputs.min(site.width());
        let zeros = || vec![0.0; outputs];
        let mut columns = Self { site_columns, group, inputs: zeros(), squares: zeros(), peaks: zeros() };
        let measured = site.all_consumers().find_map(|matrix| inputs.of(matrix))?.values.as_slice();
        let copies = (measured.len() / outputs).max(1) as f32;
        by_output(&mut columns.inputs, &measured.iter().map(|square| square / copies).collect::<Vec<_>>(), |a, b| {
            a + b
        });
        for consumer in site.all_consumers() {
            by_output(&mut columns.peaks, &stats[&consumer.name].column_peaks, f32::max);
        }
        // A router is never quantized, so its weights cost no precision.
        for consumer in if site.expert_consumers.is_empty() { &site.consumers } else { &site.expert_consumers } {
            by_output(&mut columns.squares, &stats[&consumer.name].column_squares, |a, b| a + b);
        }
        Some(columns)
    }

    /// For each column of the site, in eighths of an octave.
    fn scales(&self, producer: &Producer<'_>, strength: f32, output_peaks: &[(f32, f32)]) -> Vec<i8> {
        let medians: Vec<_> = self
            .inputs
            .chunks(self.group)
            .zip(self.squares.chunks(self.group))
            .map(|(c, w)| (median(c), median(w)))
            .collect();
        let for_output = |output: usize| {
            let (input, square, peak) = (self.inputs[output], self.squares[output], self.peaks[output]);
            let ((typical_input, typical_square), (produced, bias)) =
                (medians[output / self.group], output_peaks[output]);
            let input_ratio = (input / typical_input + INPUT_FLOOR) / (1.0 + INPUT_FLOOR);
            let wanted = strength * (to_eighths(input_ratio) - to_eighths(square / typical_square));
            if input == 0.0 || produced == 0.0 || !wanted.is_finite() {
                return 0;
            }
            // What is out of range already is taken no further out.
            let most = (LARGEST / peak).min(produced / SMALLEST).max(1.0);
            let least = (SMALLEST / peak).max(produced.max(bias).max(PEAK_OVER_RMS * input.sqrt()) / LARGEST).min(1.0);
            let (least, most) =
                (to_eighths(least).ceil().max(-MOST_EIGHTHS), to_eighths(most).floor().min(MOST_EIGHTHS));
            wanted.round().clamp(least, most) as i8
        };
        let by_output: Vec<_> = (0..self.inputs.len()).map(for_output).collect();
        (0..self.site_columns).map(|column| by_output[producer.output_for(column)]).collect()
    }
}

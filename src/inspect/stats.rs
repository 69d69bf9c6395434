//! What a tensor's weights are like.

use std::ops::AddAssign;

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::format::fields::{self, Field};
use crate::model::Tensor;
use crate::model::reader::{Reader, sum_pieces};

/// A weight this many times the RMS is an outlier; a Gaussian has two in a billion.
pub const OUTLIER_RMS: f64 = 6.0;
const BINS: usize = 21;

/// The range, mean and RMS are those of the finite weights.
#[derive(Serialize)]
pub struct Stats {
    pub min: f32,
    pub max: f32,
    pub mean: f64,
    pub rms: f64,
    pub zeros: u64,
    pub outliers: u64,
    pub non_finite: u64,
    /// Equal steps from `min` to `max`.
    pub histogram: [u64; BINS],
}

#[derive(Default)]
struct Moments {
    range: Option<(f32, f32)>,
    sum: f64,
    squares: f64,
    finite: u64,
    zeros: u64,
}

impl AddAssign for Moments {
    fn add_assign(&mut self, other: Self) {
        self.range = self.range.into_iter().chain(other.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.sum += other.sum;
        self.squares += other.squares;
        self.finite += other.finite;
        self.zeros += other.zeros;
    }
}

#[derive(Default)]
struct Counts {
    outliers: u64,
    histogram: [u64; BINS],
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.outliers += other.outliers;
        self.histogram.iter_mut().zip(other.histogram).for_each(|(total, count)| *total += count);
    }
}

impl Stats {
    /// Two passes, since outliers and bins are measured against what the first finds.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let moments =
            sum_pieces(tensor.weights(), |reader: &mut Reader, range| Ok(moments(reader.decode(tensor, &range)?)))?;
        let (min, max) = moments.range.unwrap_or_default();
        let finite = moments.finite.max(1) as f64;
        let rms = (moments.squares / finite).sqrt();
        let bins_per_unit = BINS as f64 / (f64::from(max) - f64::from(min)).max(f64::MIN_POSITIVE * 32.0);
        let Counts { outliers, histogram } = sum_pieces(tensor.weights(), |reader: &mut Reader, range| {
            let mut counts = Counts::default();
            for weight in reader
                .decode(tensor, &range)?
                .iter()
                .filter(|weight| weight.is_finite())
                .map(|&weight| f64::from(weight))
            {
                counts.outliers += u64::from(weight.abs() > OUTLIER_RMS * rms);
                counts.histogram[(((weight - f64::from(min)) * bins_per_unit) as u32 as usize).min(BINS - 1)] += 1;
            }
            Ok(counts)
        })?;
        let non_finite = tensor.weights() - moments.finite;
        Ok(Self { min, max, mean: moments.sum / finite, rms, zeros: moments.zeros, outliers, non_finite, histogram })
    }
}

fn moments(weights: &[f32]) -> Moments {
    let (mut moments, mut min, mut max) = (Moments::default(), f32::INFINITY, f32::NEG_INFINITY);
    for &weight in weights.iter().filter(|weight| weight.is_finite()) {
        (min, max) = (if weight < min { weight } else { min }, if weight > max { weight } else { max });
        moments.sum += f64::from(weight);
        moments.squares += f64::from(weight) * f64::from(weight);
        moments.finite += 1;
        moments.zeros += u64::from(weight == 0.0);
    }
    Moments { range: (moments.finite > 0).then_some((min, max)), ..moments }
}

/// One block, for someone debugging a kernel.
#[derive(Serialize)]
pub struct Block {
    pub index: u64,
    pub row: u64,
    pub column: u64,
    pub bytes: Vec<u8>,
    /// Empty for formats whose scale fields the registry does not describe.
    pub scales: Vec<f64>,
    pub fields: Vec<Field>,
    pub values: Vec<f32>,
}

impl Block {
    pub fn of(tensor: &Tensor, index: u64) -> Result<Self> {
        let format = tensor.format();
        let block_weights = format.block_weights() as u64;
        let blocks = tensor.weights() / block_weights;
        ensure!(index < blocks, Invalid, "tensor {} has {blocks} blocks, counted from 0", tensor.name());
        let (first, mut reader) = (index * block_weights, Reader::default());
        let values = reader.decode(tensor, &(first..first + block_weights))?.to_vec();
        let scales = match format.scales() {
            Some(scales) if format.is_quantized() => scales.read(format.fields, reader.blocks()),
            _ => Vec::new(),
        };
        Ok(Self {
            index,
            row: first / tensor.row_length(),
            column: first % tensor.row_length(),
            bytes: reader.blocks().to_vec(),
            scales,
            fields: fields::of(format.fields, reader.blocks()),
            values,
        })
    }
}

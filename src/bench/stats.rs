//! Summaries of samples that a few outliers do not move.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(rename = "median_us")]
    pub median: f64,
    /// As a share of the median, in percent: the median absolute deviation, scaled so that for normal
    /// samples it estimates their standard deviation.
    pub spread_percent: f64,
    pub samples: usize,
}

/// How a time compares with the limit on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Slower,
    TooNoisy,
}

/// Fewer say too little of their own spread.
pub const LEAST_SAMPLES: usize = 7;
/// A figure with a greater spread is marked, and kept out of summaries.
pub const NOISY_PERCENT: f64 = 10.0;
const DEVIATIONS_PER_MAD: f64 = 1.4826;
/// For normal samples, against that of the mean.
const MEDIAN_ERROR: f64 = 1.2533;
/// Samples taken in a row share the machine's state, so more than this tell little more.
const MOST_INDEPENDENT_SAMPLES: usize = 64;

impl Summary {
    /// `samples` must not be empty.
    pub fn of(samples: &[f64]) -> Self {
        let middle = median(samples.to_vec());
        let deviation = median(samples.iter().map(|sample| (sample - middle).abs()).collect());
        Self { median: middle, spread_percent: 100.0 * DEVIATIONS_PER_MAD * deviation / middle, samples: samples.len() }
    }

    /// The standard error of the median, as a share of it.
    pub fn error(&self) -> f64 {
        MEDIAN_ERROR * self.spread_percent / 100.0 / (self.samples.clamp(1, MOST_INDEPENDENT_SAMPLES) as f64).sqrt()
    }
}

/// The logarithm of the ratio of two times, and its standard error.
pub fn log_ratio(now: Summary, before: Summary) -> (f64, f64) {
    ((now.median / before.median).ln(), now.error().hypot(before.error()))
}

pub fn is_noisy(spread_percent: f64) -> bool {
    spread_percent > NOISY_PERCENT
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_figure() {
        let summary = Summary::of(&[99.0, 100.0, 101.0, 5000.0, 100.0]);
        assert_eq!(summary.median, 100.0);
        assert!((summary.spread_percent - 1.4826).abs() < 1e-9);
        assert_eq!(Summary::of(&[1.0, 3.0]).median, 2.0);
    }
}

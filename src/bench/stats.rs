//! Summaries of samples that a few outliers do not move.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    /// As a share of the median, in percent: the median absolute deviation, scaled so that for normal
    /// samples it estimates their standard deviation.
    pub spread_percent: f64,
}

const DEVIATIONS_PER_MAD: f64 = 1.4826;

impl Summary {
    /// `samples` must not be empty.
    pub fn of(samples: &[f64]) -> Self {
        let middle = median(samples.to_vec());
        let deviation = median(samples.iter().map(|sample| (sample - middle).abs()).collect());
        Self { median: middle, spread_percent: 100.0 * DEVIATIONS_PER_MAD * deviation / middle }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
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

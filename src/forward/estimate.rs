//! A statistic of some tokens' scores, with its standard error.
//!
//! The tokens of a chunk share a subject and a first token, and fail together. So the chunks are the independent samples, and
//! the errors are wider than llama-perplexity's, which counts tokens.

use serde::Serialize;

/// A lone chunk is cut into so many runs, which stand for chunks. Its error then says nothing of other text.
const RUNS_OF_A_LONE_CHUNK: usize = 8;

#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: f64,
}

impl Estimate {
    /// Of the values of all the chunks.
    pub fn of_mean(chunks: &[Vec<f64>]) -> Self {
        let samples: Vec<&[f64]> = match chunks {
            [only] => only.chunks(only.len().div_ceil(RUNS_OF_A_LONE_CHUNK).max(1)).collect(),
            _ => chunks.iter().map(Vec::as_slice).collect(),
        };
        let count = chunks.iter().map(Vec::len).sum::<usize>() as f64;
        let mean = chunks.iter().flatten().sum::<f64>() / count;
        let excess = |sample: &&[f64]| sample.iter().map(|value| value - mean).sum::<f64>();
        let squares = samples.iter().map(|sample| excess(sample).powi(2)).sum::<f64>();
        let independent = samples.len() as f64;
        Self { mean, standard_error: (squares * independent / (independent - 1.0).max(1.0)).sqrt() / count }
    }

    /// By Woodruff's method: the share of the values that lie below the quantile is a mean, with an error of its own. The
    /// quantile's error is half the distance between the quantiles that are one such error to either side.
    pub fn of_quantile(chunks: &[Vec<f64>], share: f64) -> Self {
        let mut sorted = chunks.concat();
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| {
            let rank = share.clamp(0.0, 1.0) * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + rank.fract() * (above - below)
        };
        let quantile = at(share);
        let are_below = |chunk: &Vec<f64>| chunk.iter().map(|&value| f64::from(value <= quantile)).collect();
        let deviation = Self::of_mean(&Vec::from_iter(chunks.iter().map(are_below))).standard_error;
        Self { mean: quantile, standard_error: (at(share + deviation) - at(share - deviation)) / 2.0 }
    }

    pub fn exp(self) -> Self {
        Self { mean: self.mean.exp(), standard_error: self.mean.exp() * self.standard_error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Statistic = fn(&[Vec<f64>]) -> Estimate;

    /// The mean of the stated errors, over the spread that the estimates really have.
    fn stated_over_real(statistic: Statistic, spread_of_chunks: f64) -> f64 {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut chunk = || {
            let difficulty = (spread_of_chunks * (rng.f64() - 0.5)).exp();
            Vec::from_iter((0..100).map(|_| -difficulty * rng.f64().ln()))
        };
        let estimates = Vec::from_iter((0..300).map(|_| statistic(&Vec::from_iter((0..30).map(|_| chunk())))));
        let mean = |of: &dyn Fn(&Estimate) -> f64| estimates.iter().map(of).sum::<f64>() / 300.0;
        let centre = mean(&|one| one.mean);
        mean(&|one| one.standard_error) / mean(&|one| (one.mean - centre).powi(2)).sqrt()
    }

    /// With a spread of 3, errors that counted tokens would be a fifth of the truth.
    #[test]
    fn the_errors_match_the_spread_of_many_samples_whether_or_not_a_chunks_tokens_fail_together() {
        let statistics: [Statistic; 3] = [
            Estimate::of_mean,
            |chunks| Estimate::of_quantile(chunks, 0.5),
            |chunks| Estimate::of_quantile(chunks, 0.999),
        ];
        for (index, statistic) in statistics.into_iter().enumerate() {
            for spread in [0.0, 3.0] {
                let ratio = stated_over_real(statistic, spread);
                assert!((0.8..1.25).contains(&ratio), "statistic {index}, spread {spread}: {ratio}");
            }
        }
    }

    /// As `scipy.stats.sem([0, 0, 0, 4])` gives.
    #[test]
    fn one_bad_chunk_of_four_is_as_uncertain_as_it_is_large() {
        let estimate = Estimate::of_mean(&[0.0, 0.0, 0.0, 4.0].map(|value| vec![value; 255]));
        assert!((estimate.mean - 1.0).abs() < 1e-12 && (estimate.standard_error - 1.0).abs() < 1e-12);
    }
}

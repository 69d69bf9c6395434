//! A statistic of some tokens' scores, with its standard error. Like llama-perplexity, it takes the tokens to be independent.

use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: f64,
}

impl Estimate {
    pub fn of_mean(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { mean, standard_error: (variance / count).sqrt() }
    }

    /// How many values lie below the true quantile is binomial, so the error is half the distance between the quantiles
    /// that are one of its deviations to either side.
    pub fn of_quantile(values: &[f64], share: f64) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| {
            let rank = share.clamp(0.0, 1.0) * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + rank.fract() * (above - below)
        };
        let deviation = (share * (1.0 - share) / sorted.len() as f64).sqrt();
        Self { mean: at(share), standard_error: (at(share + deviation) - at(share - deviation)) / 2.0 }
    }

    pub fn exp(self) -> Self {
        Self { mean: self.mean.exp(), standard_error: self.mean.exp() * self.standard_error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errors_match_the_spread_of_many_samples() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let samples: Vec<Vec<_>> = (0..300).map(|_| (0..3000).map(|_| -rng.f64().ln()).collect()).collect();
        type Statistic = fn(&[f64]) -> Estimate;
        let statistics: [(Statistic, f64); 3] = [
            (Estimate::of_mean, 1.0),
            (|values| Estimate::of_quantile(values, 0.5), 2f64.ln()),
            (|values| Estimate::of_quantile(values, 0.999), 1000f64.ln()),
        ];
        for (statistic, truth) in statistics {
            let estimates: Vec<_> = samples.iter().map(|sample| statistic(sample)).collect();
            let mean = |of: &dyn Fn(&Estimate) -> f64| estimates.iter().map(of).sum::<f64>() / 300.0;
            let ratio = mean(&|one| one.standard_error) / mean(&|one| (one.mean - truth).powi(2)).sqrt();
            assert!((0.8..1.25).contains(&ratio), "{truth}: {ratio}");
        }
    }
}

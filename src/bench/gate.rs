//! Judging a run against a baseline.

use serde::Serialize;

use super::{Key, Measurement, Run};
use crate::error::{Result, ensure};
use crate::gpu::adapter::AdapterInfo;

/// How many combined spreads a change must exceed to be more than noise.
const NOISE_SPREADS: f64 = 2.0;

pub struct Gate {
    pub baseline: Run,
    pub max_regression_percent: f64,
}

#[derive(Serialize)]
pub struct GateResult {
    pub passed: bool,
    pub max_regression_percent: f64,
    pub compared: usize,
    pub regressions: Vec<Change>,
    /// In the baseline but not in this run, and the other way round.
    pub missing: Vec<Key>,
    pub new: Vec<Key>,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub key: Key,
    pub baseline_us: f64,
    pub median_us: f64,
    pub slower_percent: f64,
    pub noise_percent: f64,
}

impl Gate {
    /// Refuses, before anything is timed, a comparison that could not fail for the right reason.
    pub fn check_comparable(&self, adapter: &AdapterInfo, keys: &[Key]) -> Result<()> {
        let theirs = &self.baseline.adapter;
        ensure!(
            (&theirs.name, &theirs.backend) == (&adapter.name, &adapter.backend),
            Invalid + CompareRuns,
            "the baseline is from another adapter, {}, and this is {}; save a new one",
            theirs.describe(),
            adapter.describe()
        );
        let has_common_case = keys.iter().any(|key| self.baseline.find(key).is_some());
        ensure!(
            has_common_case,
            Invalid,
            "the baseline has no case in common with this run; use the selection that it was saved with"
        );
        // Ours always runs beside a user's kernel, and must not pass the gate in its place.
        let all = || keys.iter().chain(self.baseline.results.iter().map(|result| &result.key));
        for kernel in all().map(|key| &key.kernel) {
            ensure!(
                keys.iter().any(|key| key.kernel == *kernel && self.baseline.find(key).is_some()),
                Invalid + SameKernel,
                "kernel {kernel:?} has no case in both this run and the baseline"
            );
        }
        Ok(())
    }

    /// The change in a case, if it is slower by more than the limit and by more than its noise.
    pub fn regression(&self, now: &Measurement) -> Option<Change> {
        let before = self.baseline.find(&now.key)?;
        let slower_percent = 100.0 * (now.median_us / before.median_us - 1.0);
        // Each spread is a share of its own run. Scaled up by the slowdown, a wide one would excuse any slowdown at all.
        let noise_percent = NOISE_SPREADS * before.spread_percent.hypot(now.spread_percent);
        (slower_percent > self.max_regression_percent.max(noise_percent)).then(|| Change {
            key: now.key.clone(),
            baseline_us: before.median_us,
            median_us: now.median_us,
            slower_percent,
            noise_percent,
        })
    }

    pub fn judge(&self, run: &Run) -> GateResult {
        let only_in = |a: &Run, b: &Run| -> Vec<_> {
            a.results.iter().map(|result| result.key.clone()).filter(|key| b.find(key).is_none()).collect()
        };
        let regressions: Vec<_> = run.results.iter().filter_map(|result| self.regression(result)).collect();
        let new = only_in(run, &self.baseline);
        GateResult {
            passed: regressions.is_empty(),
            max_regression_percent: self.max_regression_percent,
            compared: run.results.len() - new.len(),
            regressions,
            missing: only_in(&self.baseline, run),
            new,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::stats::Summary;

    fn run(cases: &[(&str, f64, f64)]) -> Run {
        let measurement = |&(format, median, spread_percent): &(&str, f64, f64)| {
            let key = Key {
                kernel: "qtool".into(),
                op: "matvec".into(),
                format: format.into(),
                rows: 1,
                cols: 1,
                tokens: 1,
                activations: "f32".into(),
            };
            Measurement::new(key, 1, Summary { median, spread_percent }, None, false)
        };
        Run::new(AdapterInfo::default(), "wall clock", cases.iter().map(measurement).collect())
    }

    #[test]
    fn a_regression_exceeds_both_the_limit_and_the_noise() {
        let baseline = run(&[
            ("within", 100.0, 0.1),
            ("slower", 100.0, 0.1),
            ("noisy", 100.0, 6.0),
            ("erratic", 100.0, 0.1),
            ("faster", 100.0, 0.1),
            ("gone", 1.0, 0.0),
        ]);
        let now = run(&[
            ("within", 104.9, 0.1),
            ("slower", 105.5, 0.1),
            ("noisy", 110.0, 1.0),
            ("erratic", 1000.0, 60.0),
            ("faster", 50.0, 0.1),
            ("added", 1.0, 0.0),
        ]);
        let result = Gate { baseline, max_regression_percent: 5.0 }.judge(&now);
        assert_eq!(
            result.regressions.iter().map(|change| &change.key.format).collect::<Vec<_>>(),
            ["slower", "erratic"]
        );
        assert_eq!((result.passed, result.compared), (false, 5));
        assert_eq!((result.missing[0].format.as_str(), result.new[0].format.as_str()), ("gone", "added"));
    }
}

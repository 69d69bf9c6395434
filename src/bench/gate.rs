//! Judging a run against a baseline.

use serde::Serialize;

pub use super::stats::Outcome;
use super::stats::{LEAST_SAMPLES, log_ratio};
use super::{Key, Measurement, Run};
use crate::error::{Result, ensure};
use crate::gpu::adapter::AdapterInfo;

/// The standard errors by which a case must be within the limit to pass, and beyond it to fail.
const ERRORS_TO_PASS: f64 = 2.0;
const ERRORS_TO_FAIL: f64 = 3.0;
/// A load can slow one kernel far more than another, so the control's slowdown excuses this power of itself.
const LOAD_POWER: f64 = 3.0;

pub struct Gate {
    pub baseline: Run,
    pub max_regression_percent: f64,
}

#[derive(Serialize)]
pub struct GateResult {
    pub passed: bool,
    pub max_regression_percent: f64,
    pub compared: usize,
    /// Of each case that was compared.
    pub changes: Vec<Change>,
    /// The cases that were wrong, and so not timed.
    pub wrong: usize,
    pub regressions: Vec<Change>,
    /// Neither surely within the limit nor surely beyond it.
    pub too_noisy: Vec<Change>,
    /// In the baseline but not in this run; those of them that this run was asked for, which fail it; and the other way round.
    pub missing: Vec<Key>,
    pub gone: Vec<Key>,
    pub new: Vec<Key>,
}

#[derive(Clone, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub key: Key,
    pub baseline_us: f64,
    pub median_us: f64,
    pub slower_percent: f64,
    pub noise_percent: f64,
    /// How much slower the control was, if both runs have one.
    pub machine_slower_percent: Option<f64>,
    #[serde(skip)]
    pub outcome: Outcome,
}

impl Gate {
    pub fn check_adapter(&self, adapter: &AdapterInfo) -> Result<()> {
        let theirs = &self.baseline.adapter;
        ensure!(
            (&theirs.name, &theirs.backend) == (&adapter.name, &adapter.backend),
            Invalid + CompareRuns,
            "the baseline is from another adapter, {}, and this is {}; save a new one",
            theirs.describe(),
            adapter.describe()
        );
        Ok(())
    }

    /// Refuses, before anything is timed, a comparison that could not fail for the right reason.
    pub fn check_comparable(&self, adapter: &AdapterInfo, keys: &[Key]) -> Result<()> {
        self.check_adapter(adapter)?;
        let has_common_case = keys.iter().any(|key| self.baseline.find(key).is_some());
        ensure!(
            has_common_case,
            Invalid,
            "the baseline has no case in common with this run; use the selection that it was saved with"
        );
        // Ours always runs beside a user's kernel, and must not pass the gate in its place.
        let all = || keys.iter().chain(self.baseline.results.iter().map(|result| &result.key));
        for kernel in all().filter(|key| self.judges(key) && !key.is_of_whole_model()).map(|key| &key.kernel) {
            ensure!(
                keys.iter().any(|key| key.kernel == *kernel && self.baseline.find(key).is_some()),
                Invalid + SameKernel,
                "kernel {kernel:?} has no case in both this run and the baseline"
            );
        }
        Ok(())
    }

    /// Refuses results that were timed on another device than the baseline's, as a harness's may be.
    pub fn check_devices<'a>(&self, mut devices: impl Iterator<Item = (&'a Key, Option<&'a str>)>) -> Result<()> {
        // A description goes on with the driver, which may change.
        let card = |device: Option<&str>| device.and_then(|device| device.split(", ").next()).map(String::from);
        devices.try_for_each(|(key, device)| {
            let Some(before) = self.baseline.find(key) else { return Ok(()) };
            let [theirs, ours] = [before.device.as_deref(), device].map(|device| device.unwrap_or("the adapter"));
            ensure!(
                card(before.device.as_deref()) == card(device),
                Invalid + CompareRuns,
                "the baseline has {} on another device, {theirs}, and this is {ours}; save a new one",
                key.kernel
            );
            Ok(())
        })
    }

    /// Ours is timed beside a kernel that the user has named, and is not what is being judged then. Our run of a model always is.
    pub fn judges(&self, key: &Key) -> bool {
        !key.is_ours() || key.is_of_whole_model() || self.baseline.keys().all(Key::is_ours)
    }

    /// None for a case that the baseline lacks, or that is not judged.
    pub fn change(&self, now: &Measurement) -> Option<Change> {
        if let Some(turns) = &now.turns {
            return Some(Change {
                key: now.key.clone(),
                baseline_us: turns.old.median,
                median_us: turns.new.median,
                slower_percent: 100.0 * (turns.ratio.median - 1.0),
                noise_percent: 100.0 * ERRORS_TO_PASS * turns.ratio.error(),
                machine_slower_percent: None,
                outcome: turns.outcome,
            });
        }
        let before = self.baseline.find(&now.key).filter(|before| self.judges(&before.key))?;
        let (slowdown, error) = log_ratio(now.time(), before.time());
        // The ceiling beside a model's speed was taken minutes before it.
        let controls = now.control().zip(before.control()).filter(|_| !now.key.is_of_whole_model());
        let machine = controls.map(|(now, before)| log_ratio(now, before));
        let (load, load_error) = machine.unwrap_or_default();

        // A machine that is faster than it was could hide a slowdown, and a busy one could fake one.
        let most = slowdown + ERRORS_TO_PASS * error - (load + ERRORS_TO_FAIL * load_error).min(0.0);
        let least = slowdown - ERRORS_TO_FAIL * error - LOAD_POWER * (load + ERRORS_TO_PASS * load_error).max(0.0);
        let outcome = match (self.max_regression_percent / 100.0).ln_1p() {
            _ if now.samples.min(before.samples) < LEAST_SAMPLES => Outcome::TooNoisy,
            limit if most <= limit => Outcome::Passed,
            // A model has no control to tell a load by, so its own spread must.
            _ if now.key.is_of_whole_model() && (now.is_noisy() || before.is_noisy()) => Outcome::TooNoisy,
            limit if least > limit => Outcome::Slower,
            _ => Outcome::TooNoisy,
        };
        Some(Change {
            key: now.key.clone(),
            baseline_us: before.median_us,
            median_us: now.median_us,
            slower_percent: 100.0 * slowdown.exp_m1(),
            noise_percent: 100.0 * ERRORS_TO_PASS * error,
            machine_slower_percent: machine.map(|(load, _)| 100.0 * load.exp_m1()),
            outcome,
        })
    }

    /// `is_selected` says whether the run was asked for a case of the baseline.
    pub fn judge(&self, run: &Run, is_selected: impl Fn(&Key) -> bool) -> GateResult {
        let run = &run.flattened();
        let only_in = |a: &Run, b: &Run| -> Vec<_> {
            let keys = a.results.iter().map(|result| &result.key).filter(|key| self.judges(key));
            keys.filter(|key| b.keys().all(|other| other != *key)).cloned().collect()
        };
        let changes = Vec::from_iter(run.results.iter().filter_map(|result| self.change(result)));
        let missing = only_in(&self.baseline, run);
        let with = |outcome| Vec::from_iter(changes.iter().filter(|change| change.outcome == outcome).cloned());
        let (regressions, too_noisy) = (with(Outcome::Slower), with(Outcome::TooNoisy));
        let is_finished = run.unfinished.is_none();
        let gone = Vec::from_iter(missing.iter().filter(|key| is_finished && is_selected(key)).cloned());
        let wrong = run.rejected.iter().filter(|rejected| self.judges(&rejected.key)).count();
        let has_faults = !regressions.is_empty() || !too_noisy.is_empty() || !gone.is_empty() || wrong > 0;
        GateResult {
            passed: !has_faults && !changes.is_empty() && is_finished,
            wrong,
            max_regression_percent: self.max_regression_percent,
            compared: changes.len(),
            changes,
            regressions,
            too_noisy,
            missing,
            gone,
            new: only_in(run, &self.baseline),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;
    use crate::bench::stats::Summary;

    /// The median and the spread of a kernel, and the median of its control.
    type Times = (f64, f64, f64);

    fn measurement((median, spread_percent, control): Times) -> Measurement {
        let time = Summary { median, spread_percent, samples: 15 };
        let (key, control) = (Key { cols: 32, ..Key::default() }, Some(Summary { median: control, ..time }));
        Measurement { key, control, ..Measurement::default() }.timed(time, None)
    }

    fn outcome(before: Times, now: Times) -> Outcome {
        let baseline = Run::new(AdapterInfo::default(), "wall clock", vec![measurement(before)]);
        Gate { baseline, max_regression_percent: 5.0 }.change(&measurement(now)).unwrap().outcome
    }

    #[test]
    fn only_an_interval_on_one_side_of_the_limit_decides() {
        let quiet = (100.0, 0.1, 10.0);
        for (before, now, expected) in [
            (quiet, (104.5, 0.1, 10.0), Passed),
            (quiet, (50.0, 0.1, 10.0), Passed),
            (quiet, (105.0, 0.1, 10.0), TooNoisy),
            (quiet, (106.0, 0.1, 10.0), Slower),
            (quiet, (100.0, 20.0, 10.0), TooNoisy),
            ((7947.0, 30.0, 10.0), (15_350.0, 40.0, 10.0), TooNoisy),
            (quiet, (1000.0, 60.0, 10.0), Slower),
        ] {
            assert_eq!(outcome(before, now), expected, "{before:?} to {now:?}");
        }
    }

    #[test]
    fn a_change_in_the_machines_load_neither_fakes_a_slowdown_nor_hides_one() {
        let (quiet, busy) = ((100.0, 1.0, 10.0), (200.0, 1.0, 20.0));
        assert_eq!(outcome(quiet, busy), TooNoisy);
        assert_eq!(outcome(busy, (200.0, 1.0, 10.0)), TooNoisy);
        assert_eq!(outcome(busy, (90.0, 1.0, 10.0)), Passed);
    }
}

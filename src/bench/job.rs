//! The runs that `bench` offers: timing kernels or codecs, and comparing runs that were saved.

use std::path::PathBuf;

use super::cpu_models::time_models;
use super::gate::{Gate, GateResult};
use super::kernel_run::{TimedKernels, time_kernels};
use super::options::{BenchOptions, MAX_REGRESSION_PERCENT};
use super::record::{Keep, Run};
use super::sampling::Sampler;
use super::timed_run::time_codecs;
use crate::base::monitor::Monitor;
use crate::error::{Context, Error, Result, ensure};
use crate::gpu::tuning::SavedTuning;
use crate::model::Model;
use crate::output::{Inputs, Target};
use crate::runner::manifest::UserKernel;
use crate::verify::KernelOptions;

pub struct Benchmark {
    /// The one that was timed, or those that were compared.
    pub runs: Vec<Run>,
    /// What ended that one early.
    pub error: Option<Error>,
    pub gates: Vec<GateResult>,
    pub tuning: Option<SavedTuning>,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

pub fn bench(options: &BenchOptions, monitor: &dyn Monitor, keep: Keep<'_>) -> Result<Benchmark> {
    options.check()?;
    let mut users = options.kernels.read_manifests()?;
    users.iter_mut().try_for_each(|kernel| kernel.build(&options.kernels.selection.formats))?;
    let (old_users, left_out) =
        options.against.as_ref().map(|old| build_old(old, monitor)).transpose()?.unwrap_or_default();
    let model = options.model.as_ref().map(Model::open).transpose()?;
    let named = options.other_inputs.iter().chain(&options.model).chain(&options.baseline).cloned();
    let inputs = named
        .chain(options.kernels.files(&users, model.as_ref()))
        .chain(old_users.iter().flat_map(UserKernel::files))
        .collect();
    Target::check_reports(&options.reports, &inputs)?;

    let gate = match &options.baseline {
        Some(path) => Some(gate_for(Run::load(path)?, options.max_regression_percent).context(path.display())?),
        None => None,
    };
    let sampler = Sampler { gate: gate.as_ref(), is_kept: options.is_kept && !options.is_quick };
    let labelled = |run: Run| Run { label: options.label.clone().unwrap_or(run.label), ..run };
    let keep = &|run: &Run| keep(&labelled(run.clone()));
    let TimedKernels { mut run, error, tuning, old } = if options.codecs {
        let run = time_codecs(&options.kernels.selection.formats, sampler, monitor)?;
        TimedKernels { run, error: None, tuning: None, old: None }
    } else if options.on_cpu {
        time_models(options, model.as_ref(), sampler, (monitor, keep))?
    } else {
        time_kernels(options, [&users, &old_users], model.as_ref(), sampler, (monitor, keep))?
    };
    run.caveats.extend(left_out);
    let gate = gate.or(old.map(|old| gate_for(old, options.max_regression_percent)).transpose()?);
    let mut gates = Vec::new();
    if let Some(gate) = &gate {
        if gate.baseline.timing != run.timing {
            monitor
                .warn(&format!("this run is timed by {}, and the baseline by {:?}", run.timing, gate.baseline.timing));
        }
        gates.push(gate.judge(&run, |key| options.selects(key)));
    }
    Ok(Benchmark { runs: vec![labelled(run)], error, gates, tuning, inputs })
}

/// One that does not build is left out, since the new version may be its mending. Also says why each was.
fn build_old(old: &KernelOptions, monitor: &dyn Monitor) -> Result<(Vec<UserKernel>, Vec<String>)> {
    let (mut kernels, mut left_out) = (old.read_manifests()?, Vec::new());
    kernels.retain_mut(|kernel| {
        let Err(error) = kernel.build(&old.selection.formats) else { return true };
        let cause = error.to_string().lines().next().unwrap_or_default().trim_end_matches(':').to_owned();
        left_out.push(format!("the old {} is left out: {cause}", kernel.name));
        false
    });
    left_out.iter().for_each(|reason| monitor.warn(reason));
    Ok((kernels, left_out))
}

/// With a limit, each run after the first is judged against that one. `labels` has one for each run, or none.
pub fn compare(
    (saved, labels): (&[PathBuf], &[String]),
    max_regression_percent: Option<f64>,
    reports: &[PathBuf],
) -> Result<Benchmark> {
    let inputs = saved.iter().cloned().collect();
    Target::check_reports(reports, &inputs)?;
    let (mut runs, mut gates) = (saved.iter().map(|path| Run::load(path)).collect::<Result<Vec<_>>>()?, Vec::new());
    runs.iter_mut().zip(labels).for_each(|(run, label)| run.label = label.clone());
    tell_apart(&mut runs, saved);
    let others = || runs.iter().zip(saved).skip(1).map(|(run, path)| (run.flattened(), path.display()));
    if max_regression_percent.is_some() {
        let gate = gate_for(runs[0].clone(), max_regression_percent).context(saved[0].display())?;
        for (run, path) in others() {
            gate.check_comparable(&run.adapter, &Vec::from_iter(run.keys().cloned())).context(&path)?;
            gate.check_devices(run.results.iter().map(|result| (&result.key, result.device.as_deref())))
                .context(&path)?;
            gates.push(gate.judge(&run, |_| true));
        }
    }
    let first = runs[0].flattened();
    for (run, path) in others() {
        ensure!(
            run.keys().any(|key| first.keys().any(|first| first.is_same_problem(key))),
            Invalid,
            "{path} has no case in common with {}, so there is nothing to compare. A case is an op and a format at one shape, \
             and a slow device takes smaller shapes unless they are named",
            saved[0].display()
        );
    }
    Ok(Benchmark { runs, error: None, gates, tuning: None, inputs })
}

/// Runs with one label get their files' stems after it, or their whole paths if the stems are the same too.
fn tell_apart(runs: &mut [Run], paths: &[PathBuf]) {
    let labels = Vec::from_iter(runs.iter().map(|run| run.label.clone()));
    for (run, path) in runs.iter_mut().zip(paths) {
        let namesakes = Vec::from_iter(paths.iter().zip(&labels).filter(|(_, label)| **label == run.label));
        let has_own_stem = namesakes.iter().filter(|(other, _)| other.file_stem() == path.file_stem()).count() == 1;
        if namesakes.len() > 1 {
            let file = path.file_stem().filter(|_| has_own_stem).unwrap_or(path.as_os_str());
            run.label += &format!(", {}", file.display());
        }
    }
}

impl Benchmark {
    /// Fails if the run ended early, or a gate could not decide. A gate judges only the kernels that were named.
    pub fn into_passed(self, was_timed: bool) -> Result<bool> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if self.gates.is_empty() {
            return Ok(!was_timed || self.runs[0].rejected.is_empty());
        }
        if self.gates.iter().any(|gate| !gate.regressions.is_empty() || !gate.gone.is_empty() || gate.wrong > 0) {
            return Ok(false);
        }
        let is_finished = self.runs.iter().all(|run| run.unfinished.is_none());
        ensure!(is_finished, Invalid, "a run was not finished, so the gate could not decide");
        ensure!(
            self.gates.iter().all(|gate| gate.compared > 0),
            Invalid,
            "no case could be compared, so the gate could not decide"
        );
        ensure!(self.gates.iter().all(|gate| gate.passed), Invalid + TimeAgain, "the gate could not decide");
        Ok(true)
    }
}

fn gate_for(baseline: Run, max_regression_percent: Option<f64>) -> Result<Gate> {
    ensure!(baseline.unfinished.is_none(), Invalid, "that run was not finished, so it cannot be a baseline");
    let max_regression_percent = max_regression_percent.unwrap_or(MAX_REGRESSION_PERCENT);
    Ok(Gate { baseline: baseline.flattened(), max_regression_percent })
}

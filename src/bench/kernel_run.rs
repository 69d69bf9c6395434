//! Opening the kernels that a run names, and timing them and its models.

use std::path::Path;

use super::against::{self, Against};
use super::host::Host;
use super::kernels::Bench;
use super::key::Key;
use super::llama_bench;
use super::options::{BenchOptions, Effort, MAX_REGRESSION_PERCENT};
use super::pace::Pace;
use super::record::{Keep, Run};
use super::sampling::Sampler;
use super::standard::StandardModels;
use super::stats::Summary;
use super::timed_run::{TimedRun, is_slow};
use super::tune;
use super::whole_model::ModelRun;
use super::workload::Workload;
use crate::arch::ContextConfig;
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::gpu::tuning::{SavedTuning, Sweep};
use crate::model::Model;
use crate::runner::ggml::Ggml;
use crate::runner::manifest::UserKernel;
use crate::runner::{About, Device, Origin, OwnKernels, Runner};
use crate::verify::KernelOptions;

pub struct TimedKernels {
    pub run: Run,
    /// What ended it early.
    pub error: Option<Error>,
    pub tuning: Option<SavedTuning>,
    /// Of the old versions that took turns with its kernels.
    pub old: Option<Run>,
}

pub fn time_kernels(
    options: &BenchOptions,
    [users, old_users]: [&[UserKernel]; 2],
    model: Option<&Model>,
    sampler: Sampler<'_>,
    (monitor, keep): (&dyn Monitor, Keep<'_>),
) -> Result<TimedKernels> {
    let (wanted, sweep) = (&options.kernels, Sweep::from_environment()?);
    let ggml = open_ggml(wanted, monitor)?;
    let old_ggml = options.against.as_ref().map(|old| open_ggml(old, monitor)).transpose()?.unwrap_or_default();
    let needs_device =
        users.is_empty() && ggml.is_empty() || users.iter().chain(old_users).any(UserKernel::needs_device);
    let device = match wanted.open_device(monitor) {
        Err(error) if !needs_device && error.kind == ErrorKind::Gpu => {
            monitor.warn(&format!("qtool's own kernels and the ceiling are left out: {error}"));
            None
        }
        device => Some(device?),
    };
    let users = users.iter().map(|kernel| kernel.open(device.as_ref())).collect::<Result<Vec<_>>>()?;
    let old_users = old_users.iter().map(|kernel| kernel.open(device.as_ref())).collect::<Result<Vec<_>>>()?;
    let (mut ours, mut variants) = (Vec::new(), Vec::new());
    if let Some(device) = &device {
        if options.wall_clock {
            device.use_wall_clock();
        }
        let sweeps = if options.tunes { Sweep::to_search() } else { sweep.into_iter().collect() };
        variants.extend(sweeps.iter().flat_map(|sweep| device.builtin.variants(sweep)));
        ours.extend(
            [&device.builtin].into_iter().chain(&variants).map(|kernels| OwnKernels::new(device, kernels.clone())),
        );
    }
    // A comparison of two versions has no use for ours.
    let ours = if options.against.is_some() { &[] } else { &ours[..] };
    let runners = [as_runners(&users), as_runners(ours), as_runners(&ggml)].concat();
    let (old, limit) = ([as_runners(&old_users), as_runners(&old_ggml)].concat(), options.max_regression_percent);
    let against = options
        .against
        .as_ref()
        .map(|_| Against::new(&runners, &old, limit.unwrap_or(MAX_REGRESSION_PERCENT)))
        .transpose()?;

    let is_slow = device.as_ref().map_or_else(|| is_slow(&runners), |device| device.gpu.info.is_slow());
    let tests =
        model.map(|model| (model, options.tests(model, if is_slow { &Effort::SLIGHT } else { &Effort::USUAL })));
    let workload = tests.as_ref().map(|(model, tests)| {
        let context = tests.contexts.iter().fold(0, |most, &context| most.max(context as u64));
        Workload::of(
            (model, &tests.model),
            ContextConfig { context, keys: tests.keys, values: tests.values },
            tests.prompt_tokens,
        )
    });
    let model_run = match (&tests, &device) {
        (Some(_), _) if options.tunes => Err("it is being tuned for".to_owned()),
        (Some(_), _) if against.is_some() => Err("two versions of its kernels are being compared".to_owned()),
        (Some((model, tests)), Some(device)) => ModelRun::new(Host::Gpu(device), model, tests.clone(), 0)?,
        _ => Err("there is no adapter".to_owned()),
    };
    // Sampling hundreds of cases as a baseline's would take a slow device most of an hour.
    let is_kept = sampler.is_kept && !(options.is_general() && is_slow);
    let sampler = Sampler { is_kept, ..sampler };
    let timed = TimedRun {
        device: device.as_ref(),
        runners,
        against: against.as_ref(),
        catalogue: options.catalogue(),
        is_report: options.is_general(),
        workload: workload.as_ref(),
        tolerances: options.tolerances.clone(),
        sampler,
    };

    let old_keys = timed.old_keys();
    let (kernels, mut run) = timed.plan(monitor, keep)?;
    let warned = run.caveats.len();
    // A baseline with no model could not judge them.
    let has_standard_models =
        options.is_general() && sampler.gate.is_none_or(|gate| gate.baseline.keys().any(Key::is_of_whole_model));
    let paced = device.as_ref().filter(|_| has_standard_models || model_run.is_ok()).map(Host::Gpu);

    let measure = |run: &mut Run| {
        let pace = paced.map(|host| Pace::of(host, run)).transpose()?.flatten();
        let check_pace = |run: &mut Run| pace.as_ref().zip(paced).map_or(Ok(()), |(pace, host)| pace.check(host, run));
        if has_standard_models {
            match pace.as_ref().zip(paced) {
                Some((pace, host)) => StandardModels { host, options, pace, sampler }.add_to(run, monitor, keep)?,
                None => run.caveats.push("the models are left out, since their kernels are wrong".into()),
            }
            check_pace(run)?;
        }
        time_cases(&kernels, run)?;
        let (Some((model, tests)), Some(workload), None) = (&tests, &workload, &against) else {
            return check_pace(run);
        };
        match model_run {
            Ok(model_run) => model_run.measure(run, sampler, monitor)?,
            Err(reason) => (run.model, run.estimate) = (workload.bound(run), Some(workload.estimate(run, reason))),
        }
        check_pace(run)?;
        llama_bench::add_to(run, open_builds(wanted, &ggml), (model, tests), wanted.patience, monitor)
    };
    let outcome = measure(&mut run);
    let error = conclude(&mut run, outcome, (warned, sampler), monitor)?;
    let old = against.map(|_| against::baseline(&run, old_keys));
    let (Some(device), None) = (&device, &error) else { return Ok(TimedKernels { run, error, tuning: None, old }) };
    if run.timing == "wall clock" && !options.wall_clock {
        monitor.warn(
            "this adapter's timestamps are missing or absurd, so times are by the wall clock, and include submitting",
        );
    }
    let tuning = options.tunes.then(|| tune::choose(&mut run, &device.builtin, &variants));
    Ok(TimedKernels { run, error: None, tuning, old })
}

/// Tells of the caveats after the first `warned`, and returns what ended the run early, if anything did.
pub fn conclude(
    run: &mut Run,
    outcome: Result<()>,
    (warned, sampler): (usize, Sampler<'_>),
    monitor: &dyn Monitor,
) -> Result<Option<Error>> {
    let error = outcome.err().map(|error| match monitor.check_interrupted() {
        Err(_) => Error::new(ErrorKind::Interrupted, "interrupted; the reports have what was measured until then"),
        Ok(()) => error,
    });
    run.caveats[warned..].iter().for_each(|caveat| monitor.warn(caveat));
    run.unfinished = error.as_ref().map(ToString::to_string);
    if error.is_none() {
        let keys = Vec::from_iter(run.flattened().keys().cloned());
        ensure!(!keys.is_empty(), Invalid, "every case was left out");
        if let Some(gate) = sampler.gate {
            // A runner may have turned down every case that it was given.
            gate.check_comparable(&run.adapter, &keys)?;
        }
    }
    Ok(error)
}

fn time_cases(kernels: &Bench<'_>, run: &mut Run) -> Result<()> {
    kernels.monitor.start(Stage::Cases, kernels.cases.len() as u64);
    let outcome = kernels.add_to(run);
    // A clock that proves absurd is given up on the way.
    let of_results = run.results.first().map(|result| result.clock.as_str());
    run.timing = kernels.device.map(Device::clock).or(of_results).unwrap_or_default().into();
    outcome?;
    run.launch_us = kernels.device.map(Device::launch_times).transpose()?.map(|samples| Summary::of(&samples).median);
    Ok(())
}

fn as_runners<R: Runner>(all: &[R]) -> Vec<&dyn Runner> {
    all.iter().map(|runner| runner as &dyn Runner).collect()
}

/// Slow back ends are dropped beside a GPU, since the slowest runner sets every runner's shapes.
fn open_ggml(wanted: &KernelOptions, monitor: &dyn Monitor) -> Result<Vec<Ggml>> {
    let mut ggml = wanted.open_ggml(monitor)?;
    if wanted.backends.is_empty() && ggml.iter().any(|runner| !runner.about().adapter.is_slow()) {
        ggml.retain(|runner| !runner.about().adapter.is_slow());
    }
    Ok(ggml)
}

/// The folder of each installation that has a back end open, and whether one of those is a GPU's.
fn open_builds<'a>(wanted: &'a KernelOptions, ggml: &'a [Ggml]) -> impl Iterator<Item = (&'a Path, bool)> {
    wanted.ggml.iter().filter_map(|target| {
        let is_its = |about: &&About| matches!(&about.origin, Origin::Ggml { folder, .. } if *folder == target.path);
        let uses_gpu = ggml.iter().map(Runner::about).filter(is_its).map(|about| !about.adapter.is_slow()).max()?;
        Some((target.folder.as_path(), uses_gpu))
    })
}

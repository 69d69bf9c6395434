//! The runs that `bench` offers: timing kernels or codecs, and comparing runs that were saved.

use std::path::PathBuf;

use super::against::{self, Against};
use super::catalogue::{Catalogue, Shape};
use super::gate::{Gate, GateResult};
use super::llama_bench::LlamaBench;
use super::record::{Key, Labelled, Run};
use super::sampling::Sampler;
use super::timed_run::{TimedRun, is_slow, time_codecs};
use super::tune;
use super::whole_model::{ModelRun, Tests};
use super::workload::Workload;
use crate::arch::{ContextConfig, Network};
use crate::base::monitor::Monitor;
use crate::base::text::distinct;
use crate::error::{Context, Error, ErrorKind, Result, ensure};
use crate::format::Format;
use crate::gpu::tuning::{SavedTuning, Sweep};
use crate::model::Model;
use crate::ops::InputPrecision;
use crate::output::{Inputs, Target};
use crate::runner::ggml::Ggml;
use crate::runner::manifest::UserKernel;
use crate::runner::{About, Origin, OwnKernels, Runner};
use crate::verify::{KernelOptions, Tolerances};

const MAX_REGRESSION_PERCENT: f64 = 5.0;
/// A model's longer context, its prompt and what it generates, unless they are given: on a GPU, and on a slow device.
const USUAL_TOKENS: [usize; 3] = [4096, 512, 128];
const FEW_TOKENS: [usize; 3] = [0, 16, 4];

pub struct BenchOptions {
    pub kernels: KernelOptions,
    /// Time the CPU's codecs, and no kernel.
    pub codecs: bool,
    /// Empty lists leave the choice to us.
    pub shapes: Vec<Shape>,
    pub tokens: Vec<usize>,
    /// Whose shapes and formats to time, and how it is run.
    pub model: Option<PathBuf>,
    pub contexts: Vec<usize>,
    pub prompt_tokens: Option<usize>,
    pub generate_tokens: Option<usize>,
    pub keys: &'static Format,
    pub values: &'static Format,
    pub wall_clock: bool,
    /// Search for the best tuning of our kernels.
    pub tunes: bool,
    /// Whether the run will be a baseline, which needs more samples.
    pub is_kept: bool,
    pub baseline: Option<PathBuf>,
    /// In place of a baseline, the old versions of the kernels, to time in turns with them.
    pub against: Option<KernelOptions>,
    pub max_regression_percent: Option<f64>,
    pub tolerances: Tolerances,
    /// Files that the caller has read, and files that it will write. One that may not be is refused before any work.
    pub other_inputs: Vec<PathBuf>,
    pub reports: Vec<PathBuf>,
}

pub struct Benchmark {
    /// The one that was timed, or those that were compared.
    pub runs: Vec<Labelled>,
    /// What ended that one early.
    pub error: Option<Error>,
    pub gates: Vec<GateResult>,
    pub tuning: Option<SavedTuning>,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

struct TimedKernels {
    run: Run,
    /// What ended it early.
    error: Option<Error>,
    tuning: Option<SavedTuning>,
    /// Of the old versions that took turns with its kernels.
    old: Option<Run>,
}

pub fn bench(options: &BenchOptions, monitor: &dyn Monitor) -> Result<Benchmark> {
    let users = built(&options.kernels)?;
    let old_users = options.against.as_ref().map(built).transpose().context("the old version")?.unwrap_or_default();
    let model = options.model.as_ref().map(Model::open).transpose()?;
    let named = options.other_inputs.iter().chain(&options.model).chain(&options.baseline).cloned();
    let inputs = named
        .chain(options.kernels.files(&users, model.as_ref()))
        .chain(old_users.iter().flat_map(UserKernel::files))
        .collect();
    Target::check_reports(&options.reports, &inputs)?;

    let gate = match &options.baseline {
        Some(path) => Some(gate_for(Run::load(path)?, options.max_regression_percent)),
        None => None,
    };
    let sampler = Sampler { gate: gate.as_ref(), is_kept: options.is_kept };
    let TimedKernels { run, error, tuning, old } = if options.codecs {
        let run = time_codecs(&options.kernels.selection.formats, sampler, monitor)?;
        TimedKernels { run, error: None, tuning: None, old: None }
    } else {
        time_kernels(options, [&users, &old_users], model.as_ref(), sampler, monitor)?
    };
    let gate = gate.or(old.map(|old| gate_for(old, options.max_regression_percent)));
    let mut gates = Vec::new();
    if let Some(gate) = &gate {
        if gate.baseline.timing != run.timing {
            monitor
                .warn(&format!("this run is timed by {}, and the baseline by {:?}", run.timing, gate.baseline.timing));
        }
        gates.push(gate.judge(&run, |key| options.selects(key)));
    }
    Ok(Benchmark { runs: vec![Labelled { label: String::new(), run }], error, gates, tuning, inputs })
}

fn built(wanted: &KernelOptions) -> Result<Vec<UserKernel>> {
    let mut kernels = wanted.read_manifests()?;
    kernels.iter_mut().try_for_each(|kernel| kernel.build(&wanted.selection.formats))?;
    Ok(kernels)
}

/// With a limit, each run after the first is judged against that one.
pub fn compare(saved: &[PathBuf], max_regression_percent: Option<f64>, reports: &[PathBuf]) -> Result<Benchmark> {
    let inputs = saved.iter().cloned().collect();
    Target::check_reports(reports, &inputs)?;
    let (runs, mut gates) = (Labelled::load_all(saved)?, Vec::new());
    if max_regression_percent.is_some() {
        let gate = gate_for(runs[0].run.clone(), max_regression_percent);
        for Labelled { label, run } in &runs[1..] {
            let run = &run.flattened();
            gate.check_comparable(&run.adapter, &Vec::from_iter(run.keys().cloned())).context(label)?;
            gate.check_devices(run.results.iter().map(|result| (&result.key, result.device.as_deref())))
                .context(label)?;
            gates.push(gate.judge(run, |_| true));
        }
    }
    let first = runs[0].run.flattened();
    for Labelled { label, run } in &runs[1..] {
        let has_common_case = run.flattened().keys().any(|key| first.keys().any(|first| first.is_same_problem(key)));
        ensure!(
            has_common_case,
            Invalid,
            "{label} has no case in common with {}, so there is nothing to compare",
            runs[0].label
        );
    }
    Ok(Benchmark { runs, error: None, gates, tuning: None, inputs })
}

impl BenchOptions {
    /// Whether nothing that the user has asked for rules a case out.
    fn selects(&self, key: &Key) -> bool {
        if !key.is_of_whole_model() {
            return self.catalogue().selects(key);
        }
        self.model.is_some() && (self.contexts.is_empty() || self.contexts.contains(&(key.rows as usize)))
    }

    fn tests(&self, model: &Model, is_slow: bool) -> Tests {
        let [context, prompt, generate] = if is_slow { FEW_TOKENS } else { USUAL_TOKENS };
        let (prompt_tokens, generate_tokens) =
            (self.prompt_tokens.unwrap_or(prompt), self.generate_tokens.unwrap_or(generate));
        let trained = Network::of(model).map_or(usize::MAX, |network| network.context);
        let usual = if context + prompt_tokens.max(generate_tokens) <= trained { vec![0, context] } else { vec![0] };
        Tests {
            model: model.path().file_name().unwrap_or_default().to_string_lossy().into(),
            contexts: distinct(if self.contexts.is_empty() { usual } else { self.contexts.clone() }),
            prompt_tokens,
            generate_tokens,
            keys: self.keys,
            values: self.values,
        }
    }

    fn catalogue(&self) -> Catalogue {
        Catalogue {
            selection: self.kernels.selection.clone(),
            shapes: self.shapes.clone(),
            tokens: self.tokens.clone(),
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
            return Ok(!was_timed || self.runs[0].run.rejected.is_empty());
        }
        if self.gates.iter().any(|gate| !gate.regressions.is_empty() || !gate.gone.is_empty() || gate.wrong > 0) {
            return Ok(false);
        }
        ensure!(
            self.gates.iter().all(|gate| gate.compared > 0),
            Invalid,
            "no case could be compared, so the gate could not decide"
        );
        ensure!(self.gates.iter().all(|gate| gate.passed), Invalid + TimeAgain, "the gate could not decide");
        Ok(true)
    }
}

fn gate_for(baseline: Run, max_regression_percent: Option<f64>) -> Gate {
    Gate {
        baseline: baseline.flattened(),
        max_regression_percent: max_regression_percent.unwrap_or(MAX_REGRESSION_PERCENT),
    }
}

fn time_kernels(
    options: &BenchOptions,
    [users, old_users]: [&[UserKernel]; 2],
    model: Option<&Model>,
    sampler: Sampler<'_>,
    monitor: &dyn Monitor,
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

    let mut catalogue = options.catalogue();
    // ggml takes its fastest path unasked, so ours are all timed; and all are tuned.
    if catalogue.selection.activations.is_empty() && (!ggml.is_empty() || options.tunes) {
        catalogue.selection.activations = InputPrecision::ALL.into();
    }

    let is_slow = device.as_ref().map_or_else(|| is_slow(&runners), |device| device.gpu.info.is_slow());
    let tests = model.map(|model| (model, options.tests(model, is_slow)));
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
        (Some((model, tests)), Some(device)) => ModelRun::new(device, model, tests)?,
        _ => Err("there is no adapter".to_owned()),
    };
    let timed = TimedRun {
        device: device.as_ref(),
        runners,
        against: against.as_ref(),
        catalogue,
        workload: workload.as_ref(),
        tolerances: options.tolerances.clone(),
        sampler,
    };

    let old_keys = timed.old_keys();
    let (mut run, mut error) = timed.run(monitor)?;
    if let (Some((model, tests)), Some(workload), None, None) = (&tests, &workload, &error, &against) {
        let ours = model_run.map(|model_run| model_run.measure(&mut run, sampler, monitor));
        if let Err(reason) = &ours {
            (run.model, run.estimate) = (workload.bound(&run), Some(workload.estimate(&run, reason.clone())));
        }
        error = ours
            .unwrap_or(Ok(()))
            .and_then(|()| add_llama_bench(&mut run, (wanted, &ggml), (model, tests), monitor))
            .err();
        run.unfinished = error.as_ref().map(ToString::to_string);
    }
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

/// Of each installation that has a back end open. One that cannot run the tests is a caveat.
fn add_llama_bench(
    run: &mut Run,
    (wanted, ggml): (&KernelOptions, &[Ggml]),
    (model, tests): (&Model, &Tests),
    monitor: &dyn Monitor,
) -> Result<()> {
    let backends_of = |path: &PathBuf| {
        let is_its = |about: &&About| matches!(&about.origin, Origin::Ggml { folder, .. } if folder == path);
        Vec::from_iter(ggml.iter().map(Runner::about).filter(is_its))
    };
    for (index, target) in wanted.ggml.iter().filter(|target| !backends_of(&target.path).is_empty()).enumerate() {
        let folder = &target.folder;
        let runtime = if index == 0 { "llama.cpp".into() } else { format!("llama.cpp of {}", folder.display()) };
        let uses_gpu = backends_of(&target.path).iter().any(|about| !about.adapter.is_slow());
        match (LlamaBench { folder, runtime, uses_gpu, patience: wanted.patience }).measure(model.path(), tests) {
            Ok(speeds) => run.measured.extend(speeds),
            Err(error) => {
                monitor.check_interrupted()?;
                run.caveats.push(format!("the model was not run in {}: {error}", folder.display()));
            }
        }
    }
    Ok(())
}

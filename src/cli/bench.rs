//! `qtool bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, signals, tolerances, values};
use crate::bench::catalogue::{Request, Shape};
use crate::bench::gate::{Gate, GateResult};
use crate::bench::{KernelJob, Labelled, Rejected, Run, Sampler, Usage, time_codecs, tune};
use crate::error::{Context, ErrorKind, Result, ensure, error};
use crate::format::{Format, registry};
use crate::gpu::tuning::{SavedTuning, Sweep};
use crate::model::Model;
use crate::ops::Activations;
use crate::output::{Inputs, Target};
use crate::report::bench::{self as report, BenchReport, Checks};
use crate::runner::manifest::UserKernel;
use crate::runner::{OwnKernels, Runner};

const EXAMPLES: &str = "\
Examples:
  qtool bench --html report.html                       every kernel, and a page to publish
  qtool bench model.gguf --activations int8            that model's tokens per second
  qtool bench --ggml llama.cpp/build --op matvec       beside that build's back ends
  qtool bench --kernel my.toml --save old.json         your own shader, beside qtool's
  qtool bench --kernel my.toml --baseline old.json     exits 1 if a case is over 5% slower
  qtool bench --compare h100.json rtx4090.json";

const MOST_WEIGHTS: u64 = 1 << 31;
const MOST_COLS: u64 = 1 << 17;
const MAX_REGRESSION_PERCENT: f64 = 5.0;

/// Time GPU kernels against the adapter's plain read speed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file whose shapes and types to time [default: every format, at the shapes of an 8B Llama]
    #[arg(conflicts_with_all = ["shape", "op"])]
    model: Option<PathBuf>,

    #[command(flatten)]
    kernels: selection::Args,

    /// Matrix shapes; for scores and attention, keys by head size
    #[arg(long, value_name = "ROWSxCOLS,..", value_delimiter = ',', value_parser = parse_shape)]
    shape: Vec<Shape>,

    /// Tokens at once, up to 8 for matvec and swiglu; for scores, query heads that share the keys
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=4096))]
    tokens: Vec<u16>,

    /// Time shaders by the host's clock, submission included, and not by the GPU's timestamps
    #[arg(long)]
    wall_clock: bool,

    /// Search for the best tuning of qtool's kernels on this card, for the selected cases, and save it
    #[arg(long, value_name = "FILE.json", conflicts_with_all = ["kernel", "ggml", "tuning", "cpu", "earlier", "save"])]
    tune: Option<PathBuf>,

    /// The tokens before the one that the model generates [default: 4096]
    #[arg(long, value_name = "N", requires = "model", help_heading = "With a model",
          value_parser = clap::value_parser!(u32).range(1..=1 << 21))]
    context: Option<u32>,

    /// The tokens of the prompt that it reads [default: 512]
    #[arg(long, value_name = "N", requires = "model", help_heading = "With a model",
          value_parser = clap::value_parser!(u32).range(1..=512))]
    prompt_tokens: Option<u32>,

    /// The type of its cache's keys [default: f16]
    #[arg(long, value_name = "TYPE", requires = "model", help_heading = "With a model",
          value_parser = values::format(Format::is_for_caches))]
    cache_type_k: Option<&'static Format>,

    /// The type of its cache's values [default: f16]
    #[arg(long, value_name = "TYPE", requires = "model", help_heading = "With a model",
          value_parser = values::format(Format::is_for_caches))]
    cache_type_v: Option<&'static Format>,

    /// Time the CPU's encoders and decoders instead
    #[arg(long, conflicts_with_all = ["model", "op", "activations", "kernel", "ggml", "adapter", "shape", "tokens"])]
    cpu: bool,

    /// Set saved runs side by side, and time nothing
    #[arg(long, value_name = "FILE.json", group = "earlier", num_args = 1.., help_heading = "Reports",
          conflicts_with_all = ["model", "format", "op", "activations", "kernel", "ggml", "adapter", "shape", "tokens", "cpu", "save", "baseline"])]
    compare: Vec<PathBuf>,

    /// Save the run, for --baseline and --compare
    #[arg(long, value_name = "FILE.json", help_heading = "Reports")]
    save: Option<PathBuf>,

    /// Write the tables as Markdown
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    markdown: Option<PathBuf>,

    /// Write a line for each result
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    csv: Option<PathBuf>,

    /// Write one self-contained page with charts
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    html: Option<PathBuf>,

    /// Exit 1 if a case is slower than in this saved run, and 2 if the times are too noisy to tell
    #[arg(long, value_name = "FILE.json", group = "earlier", help_heading = "Gate")]
    baseline: Option<PathBuf>,

    /// How much slower a case may be [default: 5]. With --compare, holds the other runs to the first
    #[arg(long, value_name = "PERCENT", requires = "earlier", value_parser = parse_percent,
        allow_negative_numbers = true, help_heading = "Gate")]
    max_regression: Option<f64>,

    #[command(flatten)]
    tolerances: tolerances::Args,
}

/// Checked before anything is timed, and written afterwards.
struct Outputs {
    save: Option<Target>,
    tune: Option<Target>,
    markdown: Option<Target>,
    csv: Option<Target>,
    html: Option<Target>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let kernels = self.kernels.user_kernels()?;
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let outputs = self.outputs(model.as_ref(), &kernels)?;
        if !self.compare.is_empty() {
            return self.compare(&outputs, console);
        }

        let gate = self.baseline.as_deref().map(Run::load).transpose()?.map(|baseline| self.gate(baseline));
        let sampler = Sampler { gate: gate.as_ref(), is_kept: self.save.is_some() };
        let (run, rejected, tuning) = if self.cpu {
            (time_codecs(&self.kernels.selection().formats, sampler, &Progress::new(console))?, Vec::new(), None)
        } else {
            self.time_kernels(console, model.as_ref(), &kernels, sampler)?
        };
        if let Some(gate) = gate.as_ref().filter(|gate| gate.baseline.timing != run.timing) {
            console
                .warn(&format!("this run is timed by {}, and the baseline by {:?}", run.timing, gate.baseline.timing));
        }
        let gates: Vec<_> = gate.iter().map(|gate| gate.judge(&run)).collect();

        let checks = Checks { rejected: &rejected, gates: &gates };
        let json = report::run_json(&run, &checks);
        let report = BenchReport { runs: &[Labelled { label: String::new(), run }], checks };
        console.print(&if console.json { json.clone() } else { report.text(console.colour) })?;
        outputs.save.as_ref().map(|target| target.write(json.as_bytes())).transpose()?;
        outputs.write(&report)?;
        if let Some((target, tuning)) = outputs.tune.as_ref().zip(tuning) {
            target.write(&serde_json::to_vec_pretty(&tuning)?)?;
            console.say(&report::tuning_text(&tuning))?;
        }
        status(&rejected, &gates)
    }

    fn gate(&self, baseline: Run) -> Gate {
        Gate { baseline, max_regression_percent: self.max_regression.unwrap_or(MAX_REGRESSION_PERCENT) }
    }

    fn compare(&self, outputs: &Outputs, console: &Console) -> Result<ExitCode> {
        let makes_a_report = self.html.is_some() || self.markdown.is_some() || self.csv.is_some();
        ensure!(
            self.compare.len() > 1 || makes_a_report && self.max_regression.is_none(),
            Invalid,
            "--compare takes two files or more, or one to make a report of"
        );
        let runs = Labelled::load_all(&self.compare)?;
        let gate = self.gate(runs[0].run.clone());
        let judge = |Labelled { label, run }: &Labelled| {
            let keys: Vec<_> = run.results.iter().map(|result| result.key.clone()).collect();
            gate.check_comparable(&run.adapter, &keys).context(label).map(|()| gate.judge(run))
        };
        let gates =
            runs[1..].iter().filter(|_| self.max_regression.is_some()).map(judge).collect::<Result<Vec<_>>>()?;
        let report = BenchReport { runs: &runs, checks: Checks { rejected: &[], gates: &gates } };
        console.print(&if console.json { report.comparison_json() } else { report.text(console.colour) })?;
        outputs.write(&report)?;
        status(&[], &gates)
    }

    fn time_kernels(
        &self,
        console: &Console,
        model: Option<&Model>,
        kernels: &[UserKernel],
        sampler: Sampler<'_>,
    ) -> Result<(Run, Vec<Rejected>, Option<SavedTuning>)> {
        let progress = Progress::new(console);
        let (tolerances, sweep) = (self.tolerances.load()?, Sweep::from_environment()?);
        let mut ggml = self.kernels.open_ggml(&progress)?;
        // Slow back ends are dropped beside a GPU, since the slowest runner sets every runner's shapes.
        if self.kernels.backend.is_empty() && ggml.iter().any(|runner| !runner.about().adapter.is_slow()) {
            ggml.retain(|runner| !runner.about().adapter.is_slow());
        }
        let needs_device = kernels.is_empty() && ggml.is_empty() || kernels.iter().any(UserKernel::needs_device);
        let device = match self.kernels.open_device(&progress) {
            Err(error) if !needs_device && error.kind == ErrorKind::Gpu => {
                console.warn(&format!("qtool's own kernels and the ceiling are left out: {error}"));
                None
            }
            device => Some(device?),
        };

        let users = kernels
            .iter()
            .map(|kernel| kernel.open(device.as_ref(), self.kernels.timeout()))
            .collect::<Result<Vec<_>>>()?;
        let (mut ours, mut variants) = (Vec::new(), Vec::new());
        if let Some(device) = &device {
            self.wall_clock.then(|| device.use_wall_clock());
            let sweeps = if self.tune.is_some() { Sweep::to_search() } else { sweep.into_iter().collect() };
            variants.extend(sweeps.iter().flat_map(|sweep| device.builtin.variants(sweep)));
            ours.extend(
                [&device.builtin].into_iter().chain(&variants).cloned().map(|kernels| OwnKernels::new(device, kernels)),
            );
        }
        let mut runners: Vec<_> = users.iter().map(|runner| runner as &dyn Runner).collect();
        runners.extend(ours.iter().map(|runner| runner as &dyn Runner));
        runners.extend(ggml.iter().map(|runner| runner as &dyn Runner));

        let mut selection = self.kernels.selection();
        // ggml takes its fastest path unasked, so ours are all timed; and all are tuned.
        if selection.activations.is_empty() && (!ggml.is_empty() || self.tune.is_some()) {
            selection.activations = Activations::ALL.into();
        }
        let request = Request {
            selection,
            shapes: self.shape.clone(),
            tokens: self.tokens.iter().map(|&tokens| tokens.into()).collect(),
        };
        let [context, prompt] = [self.context, self.prompt_tokens].map(|tokens| tokens.map(|tokens| tokens as usize));
        let [keys, values] = [self.cache_type_k, self.cache_type_v].map(|format| format.unwrap_or(&registry::F16));
        let model = model.map(|model| (model, Usage { context, prompt, keys, values }));
        let job = KernelJob { device: device.as_ref(), runners, request, model, tolerances, sampler };
        signals::defer_the_first()?;
        let (mut run, rejected) = job.run(&progress)?;
        let tuned = device.as_ref().filter(|_| self.tune.is_some());
        let tuning = tuned.map(|device| tune::choose(&mut run, &device.builtin, &variants));
        if device.is_some() && run.timing == "wall clock" && !self.wall_clock {
            console.warn("this adapter's timestamps are missing or absurd, so times are by the wall clock, and include submitting");
        }
        Ok((run, rejected, tuning))
    }

    fn outputs(&self, model: Option<&Model>, kernels: &[UserKernel]) -> Result<Outputs> {
        let named = [&self.model, &self.baseline, &self.tolerances.file, &self.kernels.tuning]
            .into_iter()
            .flatten()
            .chain(&self.compare)
            .cloned();
        let model = model.into_iter().flat_map(crate::import::files);
        let inputs: Inputs = named.chain(model).chain(kernels.iter().flat_map(UserKernel::files)).collect();
        let [save, tune, markdown, csv, html] =
            Target::for_reports([&self.save, &self.tune, &self.markdown, &self.csv, &self.html], &inputs)?;
        Ok(Outputs { save, tune, markdown, csv, html })
    }
}

impl Outputs {
    fn write(&self, report: &BenchReport<'_>) -> Result<()> {
        if let Some(target) = &self.markdown {
            target.write(report.markdown().as_bytes())?;
        }
        if let Some(target) = &self.csv {
            target.write(&report.csv()?)?;
        }
        if let Some(target) = &self.html {
            target.write(report.html().as_bytes())?;
        }
        Ok(())
    }
}

/// A sure failure outweighs a doubt.
fn status(rejected: &[Rejected], gates: &[GateResult]) -> Result<ExitCode> {
    let has_failed = !rejected.is_empty() || gates.iter().any(|gate| !gate.regressions.is_empty() || gate.wrong > 0);
    let advice = "run it, and save its baseline, with the machine otherwise idle, or raise --max-regression";
    ensure!(has_failed || gates.iter().all(|gate| gate.passed), Invalid, "the gate could not decide; {advice}");
    Ok(exit::of_checks(!has_failed))
}

fn parse_shape(text: &str) -> Result<Shape> {
    let size = |text: &str| text.trim().parse::<u32>().ok().filter(|&size| size > 0).map(u64::from);
    let sizes = text.split_once(['x', 'X', '×']).and_then(|(rows, cols)| size(rows).zip(size(cols)));
    let (rows, cols) = sizes.ok_or_else(|| error!(Invalid, "write it as ROWSxCOLS, such as 4096x14336"))?;
    ensure!(
        cols <= MOST_COLS && rows * cols <= MOST_WEIGHTS,
        Invalid,
        "a shape may have {MOST_COLS} columns and {MOST_WEIGHTS} weights at most"
    );
    Ok((rows as usize, cols as usize))
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    values::limit(text.trim_end_matches('%'))
}

//! `qtool bench`.

mod files;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::device::Kind;
use super::progress::Progress;
use super::{Console, exit, selection, signals, tolerances, values};
use crate::base::lock::locked;
use crate::base::monitor::Monitor;
use crate::bench::catalogue::Shape;
use crate::bench::{BenchOptions, Benchmark, Run, bench, compare};
use crate::error::{Context, Result, bail, ensure};
use crate::format::Format;
use crate::output::Target;
use crate::report::bench::{self as report, BenchReport, Checks};
use crate::verify::KernelOptions;

/// How often the reports are brought up to date, in case the run is killed.
const KEEP_INTERVAL: Duration = Duration::from_secs(5);

const NOT_ENDED: &str = "it is still running, or was killed";

const EXAMPLES: &str = "\
Examples:
  qtool bench --html card.html                         standard models and every kernel, as a page to publish
  qtool bench --quick                                  the main figures
  qtool bench model.gguf --context 0,16384             that model's pp512 and tg128
  qtool bench --ggml llama.cpp/build --op matvec       beside that build's back ends
  qtool bench --kernel my.toml --save old.json         your own shader, beside qtool's
  qtool bench --kernel shaders --against old/shaders   exits 1 if a case is over 5% slower
  qtool bench --compare h100.json rtx4090.json";

/// Measure a GPU's tokens a second, and time kernels against its memory's speed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file to run, and whose shapes and types to time [default: generated models of standard shapes, and every format]
    #[arg(conflicts_with_all = ["shape", "op"])]
    model: Option<PathBuf>,

    /// Only the main figures: two models with no context, and each format at one shape
    #[arg(long, conflicts_with_all = ["cpu", "compare", "tune"])]
    quick: bool,

    /// Where to run models; on the CPU, no kernels are timed. Auto takes the first adapter
    #[arg(long, default_value = "auto", ignore_case = true, conflicts_with_all = ["cpu", "compare"])]
    device: Kind,

    #[command(flatten)]
    kernels: selection::Args,

    /// Matrix shapes; for scores and attention, keys by head size
    #[arg(long, value_name = "ROWSxCOLS,..", value_delimiter = ',', value_parser = values::shape)]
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

    /// Run each test after so many tokens [default: 0,4096, and 16384 for the standard models]
    #[arg(long, value_name = "N,..", value_delimiter = ',', conflicts_with = "compare", help_heading = "Models",
          value_parser = clap::value_parser!(u32).range(0..=1 << 21))]
    context: Vec<u32>,

    /// The tokens of the prompt that it reads [default: 512]
    #[arg(long, value_name = "N", conflicts_with = "compare", help_heading = "Models",
          value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    prompt_tokens: Option<u32>,

    /// The tokens that it generates [default: 128]
    #[arg(long, value_name = "N", conflicts_with = "compare", help_heading = "Models",
          value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    generate_tokens: Option<u32>,

    /// The type of its cache's keys [default: f16]
    #[arg(long, value_name = "TYPE", conflicts_with = "compare", help_heading = "Models",
          value_parser = values::format(Format::is_for_caches))]
    cache_type_k: Option<&'static Format>,

    /// The type of its cache's values [default: f16]
    #[arg(long, value_name = "TYPE", conflicts_with = "compare", help_heading = "Models",
          value_parser = values::format(Format::is_for_caches))]
    cache_type_v: Option<&'static Format>,

    /// Time the CPU's encoders and decoders instead
    #[arg(long, conflicts_with_all = ["model", "op", "activations", "kernel", "ggml", "adapter", "shape", "tokens"])]
    cpu: bool,

    /// Set saved runs side by side, and time nothing
    #[arg(long, value_name = "FILE.json", group = "earlier", num_args = 1.., help_heading = "Reports",
          conflicts_with_all = ["model", "format", "op", "activations", "kernel", "ggml", "adapter", "shape", "tokens", "cpu", "save", "baseline"])]
    compare: Vec<PathBuf>,

    /// What the reports call the run [default: its card's name]. With --compare, give one for each file
    #[arg(long, value_name = "NAME", help_heading = "Reports", value_parser = parse_label)]
    label: Vec<String>,

    /// The old version of what --kernel or --ggml names. Times both in turns, and exits 1 if a case has become slower
    #[arg(long, value_name = "OLD", group = "earlier", conflicts_with_all = ["cpu", "tuning"], help_heading = "Gate")]
    against: Vec<PathBuf>,

    /// Exit 1 if a case is slower than in this saved run, and 2 if the times are too noisy to tell
    #[arg(long, value_name = "FILE.json", group = "earlier", help_heading = "Gate")]
    baseline: Option<PathBuf>,

    /// How much slower a case may be [default: 5]. With --compare, holds the other runs to the first
    #[arg(long, value_name = "PERCENT", requires = "earlier", value_parser = parse_percent,
        allow_negative_numbers = true, help_heading = "Gate")]
    max_regression: Option<f64>,

    #[command(flatten)]
    files: files::Args,

    #[command(flatten)]
    tolerances: tolerances::Args,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let is_comparison = !self.compare.is_empty();
        let (labels, runs) = (self.label.len(), self.compare.len().max(1));
        ensure!(
            labels == 0 || labels == runs,
            Invalid,
            "give one --label for each run, and there are {labels} for {runs}"
        );
        self.files.check()?;
        let benchmark = if is_comparison { self.comparison()? } else { self.timed(console)? };
        let (runs, inputs) = (&benchmark.runs, &benchmark.inputs);
        let report = BenchReport { runs, checks: Checks { runs, gates: &benchmark.gates } };
        let json = if is_comparison { report.comparison_json() } else { report::run_json(&runs[0], &report.checks) };
        console.print(&if console.json { json } else { report.text(console.colour) })?;
        if let Some(path) = self.files.write(&report, inputs)? {
            console.warn(&format!(
                "the run is not finished, so it is saved as {}, beside the earlier one",
                path.display()
            ));
        }
        if self.files.write_charts(&report, inputs)? {
            console.warn("there is no chart to write, since none would have two figures");
        }
        if let Some(tuning) = &benchmark.tuning {
            Target::write_report(self.tune.as_deref(), inputs, || Ok(serde_json::to_vec_pretty(tuning)?))?;
            console.say(&report::tuning_text(tuning))?;
        }
        benchmark.into_passed(!is_comparison).map(exit::of_checks)
    }

    fn comparison(&self) -> Result<Benchmark> {
        let makes_a_report = !self.files.paths().is_empty();
        ensure!(
            self.compare.len() > 1 || makes_a_report && self.max_regression.is_none(),
            Invalid,
            "--compare takes two files or more, or one with a report to write, such as --html"
        );
        compare((&self.compare, &self.label), self.max_regression, &self.reports())
    }

    fn timed(&self, console: &Console) -> Result<Benchmark> {
        let named = [&self.model, &self.baseline, &self.tolerances.file, &self.kernels.tuning].into_iter().flatten();
        let named = named.chain(&self.kernels.kernel).chain(&self.against).cloned().collect();
        Target::check_reports(&self.reports(), &named)?;
        // However this run ends, the reports of an earlier one must not be taken for its own.
        let say_unfinished = |cause: &str| self.files.write_unfinished(Run::ended_by(cause), &named);
        say_unfinished(NOT_ENDED)?;
        // The codecs leave nothing to clean up, and do not look for a signal.
        if !self.cpu {
            signals::defer_the_first()?;
        }
        let progress = Progress::new(console);
        let kept = Mutex::new(Instant::now());
        let keep = |run: &Run| {
            let mut kept = locked(&kept);
            if kept.elapsed() > KEEP_INTERVAL {
                // A failure here is no reason to stop measuring. If it lasts, the final write tells of it.
                let _ = self.files.write_unfinished(Run { unfinished: Some(NOT_ENDED.into()), ..run.clone() }, &named);
                *kept = Instant::now();
            }
        };
        let outcome = self.options(&progress).and_then(|options| bench(&options, &progress, &keep));
        if let Err(error) = &outcome {
            say_unfinished(&error.to_string())?;
        }
        outcome
    }

    fn reports(&self) -> Vec<PathBuf> {
        self.files.paths().into_iter().chain(self.tune.clone()).collect()
    }

    /// The new kernels, and any old ones.
    fn versions(&self, monitor: &dyn Monitor) -> Result<(KernelOptions, Option<KernelOptions>)> {
        let new = self.kernels.options(monitor)?;
        let (manifests, builds) = match (&self.kernels.kernel[..], &self.kernels.ggml[..]) {
            _ if self.against.is_empty() => return Ok((new, None)),
            ([_, ..], []) => (&self.against[..], &[][..]),
            ([], [_]) if self.against.len() == 1 => (&[][..], &self.against[..]),
            _ => bail!(Invalid, "--against takes the old version of either --kernel or one --ggml"),
        };
        let mut old = new.with_kernels(manifests, builds, monitor).context("the old version")?;
        // The old version may have defined formats of the same names.
        old.selection.formats = self.kernels.formats()?;
        Ok((KernelOptions { selection: old.selection.clone(), ..new }, Some(old)))
    }

    fn options(&self, monitor: &dyn Monitor) -> Result<BenchOptions> {
        let (kernels, against) = self.versions(monitor)?;
        Ok(BenchOptions {
            kernels,
            against,
            label: self.label.first().cloned(),
            is_quick: self.quick,
            on_cpu: self.device == Kind::Cpu,
            codecs: self.cpu,
            shapes: self.shape.clone(),
            tokens: self.tokens.iter().map(|&tokens| tokens.into()).collect(),
            model: self.model.clone(),
            contexts: self.context.iter().map(|&tokens| tokens as usize).collect(),
            generate_tokens: self.generate_tokens.map(|tokens| tokens as usize),
            prompt_tokens: self.prompt_tokens.map(|tokens| tokens as usize),
            keys: self.cache_type_k,
            values: self.cache_type_v,
            wall_clock: self.wall_clock,
            tunes: self.tune.is_some(),
            is_kept: self.files.saves(),
            baseline: self.baseline.clone(),
            max_regression_percent: self.max_regression,
            tolerances: self.tolerances.load()?,
            other_inputs: self.tolerances.file.iter().cloned().collect(),
            reports: self.reports(),
        })
    }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    values::limit(text.trim_end_matches('%'))
}

fn parse_label(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|label| !label.is_empty()).ok_or("a label cannot be empty")
}

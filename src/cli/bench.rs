//! `qtool bench`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::{CHECK_FAILED, Console, selection, tolerances, values};
use crate::bench::catalogue::{Request, Shape};
use crate::bench::gate::Gate;
use crate::bench::{Bench, Rejected, Run, cpu};
use crate::format::Format;
use crate::gpu::manifest::UserKernel;
use crate::gpu::tuning::Sweep;
use crate::gpu::{Builtin, Kernel};
use crate::model::Model;
use crate::output::Target;
use crate::report::bench::{self as report, BenchReport, Labelled};

const EXAMPLES: &str = "\
Examples:
  qtool bench --html report.html                       every kernel, and a page to publish
  qtool bench model.gguf --activations int8            a bound on that model's tokens per second
  qtool bench --kernel my.toml --save old.json         your own shader, beside qtool's
  qtool bench --kernel my.toml --baseline old.json     exits 1 if a case is over 5% slower
  qtool bench --compare h100.json rtx4090.json";

const MOST_WEIGHTS: u64 = 1 << 31;
const MOST_COLS: u64 = 1 << 17;

/// Time GPU kernels against the adapter's plain read speed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file whose shapes and types to time [default: every format, at the shapes of an 8B Llama]
    #[arg(conflicts_with_all = ["shape", "op"])]
    model: Option<PathBuf>,

    #[command(flatten)]
    kernels: selection::Args,

    /// Matrix shapes; for scores, keys by head size
    #[arg(long, value_name = "ROWSxCOLS,..", value_delimiter = ',', value_parser = parse_shape)]
    shape: Vec<Shape>,

    /// Tokens at once, from 1 to 8; for scores, query heads that share the keys
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=8))]
    tokens: Vec<u8>,

    /// Time the CPU's encoders and decoders instead
    #[arg(long, conflicts_with_all = ["model", "op", "activations", "kernel", "adapter", "shape", "tokens"])]
    cpu: bool,

    /// Set saved runs side by side, and time nothing
    #[arg(long, value_name = "FILE.json", num_args = 1.., help_heading = "Reports",
          conflicts_with_all = ["model", "format", "op", "activations", "kernel", "adapter", "shape", "tokens", "cpu", "save", "baseline"])]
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

    /// Exit 1 if a case is slower than in this saved run
    #[arg(long, value_name = "FILE.json", help_heading = "Gate")]
    baseline: Option<PathBuf>,

    /// How much slower a case may be; it must exceed its noise too
    #[arg(long, value_name = "PERCENT", default_value = "5", requires = "baseline", value_parser = parse_percent,
        allow_negative_numbers = true, help_heading = "Gate")]
    max_regression: f64,

    #[command(flatten)]
    tolerances: tolerances::Args,
}

/// Checked before anything is timed, and written afterwards.
struct Outputs {
    save: Option<Target>,
    markdown: Option<Target>,
    csv: Option<Target>,
    html: Option<Target>,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<ExitCode> {
        let user_kernel = self.kernels.user_kernel()?;
        let outputs = self.outputs(user_kernel.as_ref())?;
        if !self.compare.is_empty() {
            let runs = self.load_runs()?;
            let report = BenchReport { runs: &runs };
            console.print(&if console.json { report.comparison_json() } else { report.text(console.colour) })?;
            outputs.write(&report, "")?;
            return Ok(ExitCode::SUCCESS);
        }

        let baseline = self.baseline.as_deref().map(Run::load).transpose()?;
        let gate = baseline.map(|baseline| Gate { baseline, max_regression_percent: self.max_regression });
        let (run, rejected) = if self.cpu {
            self.time_cpu(console, gate.as_ref())?
        } else {
            self.time_gpu(console, user_kernel, gate.as_ref())?
        };
        if let Some(gate) = gate.as_ref().filter(|gate| gate.baseline.timing != run.timing) {
            console
                .warn(&format!("this run is timed by {}, and the baseline by {:?}", run.timing, gate.baseline.timing));
        }
        let verdict = gate.map(|gate| gate.judge(&run));

        let json = report::run_json(&run, &rejected, verdict.as_ref());
        let report = BenchReport { runs: &[Labelled { label: String::new(), run }] };
        let checks = report::rejected_text(&rejected) + &verdict.as_ref().map(report::gate_text).unwrap_or_default();
        console.print(&if console.json { json.clone() } else { report.text(console.colour) + &checks })?;
        outputs.save.as_ref().map(|target| target.write(json.as_bytes())).transpose()?;
        outputs.write(&report, &checks)?;
        let passed = rejected.is_empty() && verdict.is_none_or(|verdict| verdict.passed);
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(CHECK_FAILED) })
    }

    fn time_cpu(&self, console: &Console, gate: Option<&Gate>) -> anyhow::Result<(Run, Vec<Rejected>)> {
        let wanted = self.kernels.selection().formats;
        let formats: Vec<_> = Format::all()
            .filter(|format| format.can_encode() && (wanted.is_empty() || wanted.contains(format)))
            .collect();
        ensure!(!formats.is_empty(), "nothing is selected: qtool has no encoder for those formats");
        let keys = cpu::keys(&formats);
        gate.map(|gate| gate.check_comparable(&cpu::adapter(), &keys)).transpose()?;
        let bar = console.case_bar(keys.len())?;
        Ok((cpu::run(&formats, &|| bar.inc(1))?, Vec::new()))
    }

    fn time_gpu(
        &self,
        console: &Console,
        user_kernel: Option<UserKernel>,
        gate: Option<&Gate>,
    ) -> anyhow::Result<(Run, Vec<Rejected>)> {
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let tolerances = self.tolerances.load()?;
        let sweep = Sweep::from_environment()?;
        let gpu = self.kernels.open_gpu()?;
        let builtin = Builtin::new(&gpu)?;
        let variants = sweep.map_or_else(|| vec![builtin.clone()], |sweep| builtin.variants(&sweep));

        // A user's kernel sets the problems, and ours runs beside it where it can.
        let leader: &dyn Kernel = user_kernel.as_ref().map_or(&builtin, |kernel| kernel);
        let tokens = self.tokens.iter().map(|&tokens| tokens.into()).collect();
        let request = Request { selection: self.kernels.selection(), shapes: self.shape.clone(), tokens };
        let (problems, skipped) = match &model {
            Some(model) => (request.problems_of(model, leader), Vec::new()),
            None => request.problems(leader, gpu.info.is_software()),
        };
        skipped.iter().for_each(|reason| console.warn(reason));
        ensure!(!problems.is_empty(), "nothing is selected: there is no kernel for those formats, ops and shapes");

        let mut cases = Vec::new();
        for problem in problems {
            cases.extend(user_kernel.as_ref().map(|_| (leader, problem)));
            if builtin.implements(problem.op, problem.format, problem.activations) && builtin.adapt(problem).is_some() {
                cases.extend(variants.iter().map(|variant| (variant as &dyn Kernel, problem)));
            }
        }
        let bench = Bench { gpu: &gpu, builtin: &builtin, cases, tolerances, gate };
        gate.map(|gate| gate.check_comparable(&gpu.info, &bench.keys())).transpose()?;

        let bar = console.case_bar(bench.cases.len())?;
        let (run, rejected) = bench.run(model.as_ref(), &|| bar.inc(1))?;
        bar.finish_and_clear();
        if run.timing == "wall clock" {
            console.warn(
                "this adapter's timestamps are missing or absurd, so times are by the wall clock, \
                 and include submitting",
            );
        }
        if model.is_some() && run.model.is_none() {
            console.warn(
                "some of the model's matrices were not timed with one token, so there is no bound on tokens per second",
            );
        }
        Ok((run, rejected))
    }

    fn load_runs(&self) -> anyhow::Result<Vec<Labelled>> {
        ensure!(
            self.compare.len() > 1 || self.html.is_some() || self.markdown.is_some() || self.csv.is_some(),
            "--compare takes two files or more, or one to make a report of"
        );
        let label = |path: &PathBuf| {
            let is_unique = self.compare.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1;
            path.file_stem().filter(|_| is_unique).unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
        };
        self.compare.iter().map(|path| Ok(Labelled { label: label(path), run: Run::load(path)? })).collect()
    }

    fn outputs(&self, user_kernel: Option<&UserKernel>) -> anyhow::Result<Outputs> {
        let paths: Vec<_> = [&self.save, &self.markdown, &self.csv, &self.html]
            .into_iter()
            .flatten()
            .map(std::path::absolute)
            .collect::<Result<_, _>>()?;
        for (index, path) in paths.iter().enumerate() {
            ensure!(!paths[..index].contains(path), "{} is named for two reports", path.display());
        }
        let named = [&self.model, &self.baseline, &self.tolerances.file]
            .into_iter()
            .flatten()
            .chain(&self.compare)
            .map(PathBuf::as_path);
        let inputs: Vec<&Path> = named.chain(user_kernel.into_iter().flat_map(UserKernel::files)).collect();
        let target = |path: &Option<PathBuf>| path.as_ref().map(|path| Target::for_report(path, &inputs)).transpose();
        Ok(Outputs {
            save: target(&self.save)?,
            markdown: target(&self.markdown)?,
            csv: target(&self.csv)?,
            html: target(&self.html)?,
        })
    }
}

impl Outputs {
    fn write(&self, report: &BenchReport<'_>, checks: &str) -> anyhow::Result<()> {
        if let Some(target) = &self.markdown {
            target.write(report.markdown(checks).as_bytes())?;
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

fn parse_shape(text: &str) -> anyhow::Result<Shape> {
    let size = |text: &str| text.trim().parse::<u32>().ok().filter(|&size| size > 0).map(u64::from);
    let sizes = text.split_once(['x', 'X', '×']).and_then(|(rows, cols)| size(rows).zip(size(cols)));
    let (rows, cols) = sizes.context("write it as ROWSxCOLS, such as 4096x14336")?;
    ensure!(
        cols <= MOST_COLS && rows * cols <= MOST_WEIGHTS,
        "a shape may have {MOST_COLS} columns and {MOST_WEIGHTS} weights at most"
    );
    Ok((rows as usize, cols as usize))
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    values::limit(text.trim_end_matches('%'))
}

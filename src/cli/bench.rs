//! `qtool bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, tolerances, values};
use crate::bench::catalogue::{Request, Shape};
use crate::bench::gate::Gate;
use crate::bench::{KernelJob, Labelled, Rejected, Run, time_codecs};
use crate::error::{Result, ensure, error};
use crate::gpu::Kernel;
use crate::gpu::manifest::UserKernel;
use crate::gpu::tuning::Sweep;
use crate::model::Model;
use crate::output::Target;
use crate::report::bench::{self as report, BenchReport};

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
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let user_kernel = self.kernels.user_kernel()?;
        let outputs = self.outputs(user_kernel.as_ref())?;
        if !self.compare.is_empty() {
            let makes_a_report = self.html.is_some() || self.markdown.is_some() || self.csv.is_some();
            ensure!(
                self.compare.len() > 1 || makes_a_report,
                Invalid,
                "--compare takes two files or more, or one to make a report of"
            );
            let runs = Labelled::load_all(&self.compare)?;
            let report = BenchReport { runs: &runs };
            console.print(&if console.json { report.comparison_json() } else { report.text(console.colour) })?;
            outputs.write(&report, "")?;
            return Ok(ExitCode::SUCCESS);
        }

        let baseline = self.baseline.as_deref().map(Run::load).transpose()?;
        let gate = baseline.map(|baseline| Gate { baseline, max_regression_percent: self.max_regression });
        let (run, rejected) = if self.cpu {
            (time_codecs(&self.kernels.selection().formats, gate.as_ref(), &Progress::new(console))?, Vec::new())
        } else {
            self.time_kernels(console, user_kernel.as_ref(), gate.as_ref())?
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
        Ok(exit::of_checks(passed))
    }

    fn time_kernels(
        &self,
        console: &Console,
        user_kernel: Option<&UserKernel>,
        gate: Option<&Gate>,
    ) -> Result<(Run, Vec<Rejected>)> {
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let (tolerances, sweep) = (self.tolerances.load()?, Sweep::from_environment()?);
        let tokens = self.tokens.iter().map(|&tokens| tokens.into()).collect();
        let job = KernelJob {
            gpu: &self.kernels.open_gpu()?,
            request: Request { selection: self.kernels.selection(), shapes: self.shape.clone(), tokens },
            model: model.as_ref(),
            user_kernel: user_kernel.map(|kernel| kernel as &dyn Kernel),
            sweep,
            tolerances,
            gate,
        };
        job.run(&Progress::new(console))
    }

    fn outputs(&self, user_kernel: Option<&UserKernel>) -> Result<Outputs> {
        let named =
            [&self.model, &self.baseline, &self.tolerances.file].into_iter().flatten().chain(&self.compare).cloned();
        let inputs: Vec<_> = named.chain(user_kernel.into_iter().flat_map(UserKernel::files)).collect();
        let [save, markdown, csv, html] =
            Target::for_reports([&self.save, &self.markdown, &self.csv, &self.html], &inputs)?;
        Ok(Outputs { save, markdown, csv, html })
    }
}

impl Outputs {
    fn write(&self, report: &BenchReport<'_>, checks: &str) -> Result<()> {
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

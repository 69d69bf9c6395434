//! `qtool verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, signals, tolerances};
use crate::error::{Result, bail};
use crate::output::Target;
use crate::report::verify::{self as report, VerifyReport};
use crate::runner::{Origin, Runner};
use crate::verify::{CaseResult, VerifyOptions, check_outputs, export_cases, verify};

const EXAMPLES: &str = "\
Examples:
  qtool verify                                    every kernel of qtool's, on this machine's GPU
  qtool verify model.gguf --op matvec             on that model's own tensors
  qtool verify --kernel my.toml --junit r.xml     your own shader or harness, with a report for CI
  qtool verify --ggml llama.cpp/build --backend cuda --format q4_k
  qtool verify --op matvec --format q4_0 --export-cases cases";

/// Run kernels and compare their results with the CPU decoders
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file whose tensors to use [default: a seeded suite of cases]
    model: Option<PathBuf>,

    #[command(flatten)]
    kernels: selection::Args,

    /// Only the cases of these names
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    case: Vec<String>,

    /// Only the kernels that qtool runs whole models with, which a run of the whole suite includes
    #[arg(long, conflicts_with_all = ["model", "format", "op", "activations", "case", "kernel", "ggml", "export_cases", "check_outputs"])]
    forward: bool,

    /// The seed of the cases' data
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Write the cases to this new folder, for a device that qtool cannot run on, and run nothing
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kernel", "ggml", "adapter", "junit"])]
    export_cases: Option<PathBuf>,

    /// Judge the outputs that such a device has added to that folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kernel", "ggml", "adapter", "model", "export_cases", "seed"])]
    check_outputs: Option<PathBuf>,

    #[command(flatten)]
    tolerances: tolerances::Args,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let (options, progress) = (self.options()?, Progress::new(console));
        if let Some(folder) = &self.export_cases {
            let names = export_cases(&options, folder, &progress)?;
            progress.clear();
            console.print(&report::exported(folder, &names, console.json))?;
            return Ok(ExitCode::SUCCESS);
        }
        let starting = |runners: &[&dyn Runner]| {
            console.say(&report::adapters(runners))?;
            signals::defer_the_first()
        };
        let verification = &match &self.check_outputs {
            Some(folder) => check_outputs(&options, folder)?,
            None => verify(&options, starting, &progress)?,
        };
        progress.clear();

        let report =
            VerifyReport { verification, seed: self.seed, repeat_command: &|result| self.repeat_command(result) };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        Target::write_report(self.junit.as_deref(), &verification.inputs, || Ok(report.junit()?.into()))?;
        if let Some(kernel) = verification.untested() {
            bail!(Invalid, "nothing was compared for {kernel}, so it is not shown to be right");
        }
        Ok(exit::of_checks(verification.passed()))
    }

    fn options(&self) -> Result<VerifyOptions> {
        Ok(VerifyOptions {
            kernels: self.kernels.options(),
            model: self.model.clone(),
            case_names: self.case.clone(),
            only_forward: self.forward,
            seed: self.seed,
            tolerances: self.tolerances.load()?,
            other_inputs: self.tolerances.file.iter().cloned().collect(),
            reports: self.junit.iter().cloned().collect(),
        })
    }

    fn repeat_command(&self, result: &CaseResult) -> String {
        let text = |path: &PathBuf| Some(path.display().to_string());
        let mut flags = match &result.kernel.origin {
            Origin::Own => Vec::new(),
            Origin::Manifest(path) => vec![("--kernel", text(path))],
            Origin::Ggml { folder, backend } => vec![("--ggml", text(folder)), ("--backend", Some(backend.clone()))],
            Origin::Outputs(folder) => vec![("--check-outputs", text(folder))],
        };
        flags.extend([
            ("--format", Some(result.problem.format.to_string())),
            ("--op", Some(result.problem.op().name().into())),
            ("--activations", Some(result.problem.activations.name().into())),
            ("--case", Some(result.name.clone())),
            ("--seed", self.check_outputs.is_none().then(|| self.seed.to_string())),
            ("--tuning", self.kernels.tuning.as_ref().and_then(text)),
            ("--adapter", self.kernels.adapter.clone()),
        ]);
        flags.extend(self.tolerances.flags());
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
        let model = self.model.as_ref().and_then(text);
        shell_words::join(["qtool".into(), "verify".into()].into_iter().chain(model).chain(flags))
    }
}

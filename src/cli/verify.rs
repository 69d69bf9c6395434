//! `qtool verify`.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, signals, tolerances, values};
use crate::error::{Error, Result, bail, error};
use crate::output::{Inputs, Target};
use crate::report::verify::{self as report, VerifyReport};
use crate::runner::{About, Origin};
use crate::verify::{
    CaseResult, DraftOutcome, Drafted, Verification, VerifyOptions, check_outputs, draft_manifests, export_cases,
    unsolved, verify,
};

const EXAMPLES: &str = "\
Examples:
  qtool verify                                    every kernel of qtool's, on this machine's GPU
  qtool verify model.gguf --op matvec             on that model's own tensors
  qtool verify --init shaders/*.wgsl              drafts a manifest beside each, and tries it
  qtool verify --kernel shaders --junit r.xml     your own shaders or harnesses, with a report for CI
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

    /// Draft a manifest beside each of these shaders that has none, and verify those
    #[arg(long, value_name = "SHADER", num_args = 1.., conflicts_with_all = ["kernel", "ggml", "forward", "export_cases", "check_outputs"])]
    init: Vec<PathBuf>,

    /// Only the cases of these names
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    case: Vec<String>,

    /// Try these shapes in place of the suite; for scores and attention, keys by head size
    #[arg(long, value_name = "ROWSxCOLS,..", value_delimiter = ',', value_parser = values::shape, conflicts_with_all = ["model", "forward", "check_outputs"])]
    shape: Vec<(usize, usize)>,

    /// Fail if any case is skipped, cut down, expected to fail or given a wider tolerance
    #[arg(long, conflicts_with = "export_cases")]
    fail_on_skip: bool,

    /// Only the kernels that qtool runs whole models with, which a run of the whole suite includes
    #[arg(long, conflicts_with_all = ["model", "format", "op", "activations", "case", "kernel", "ggml", "export_cases", "check_outputs"])]
    forward: bool,

    /// The seed of the cases' data
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Also write the verdict and the tables as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write the cases to this new folder, for a device that qtool cannot run on, and run nothing
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kernel", "ggml", "adapter", "junit", "markdown"])]
    export_cases: Option<PathBuf>,

    /// Judge the outputs that such a device has added to that folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kernel", "ggml", "adapter", "model", "export_cases", "seed"])]
    check_outputs: Option<PathBuf>,

    #[command(flatten)]
    tolerances: tolerances::Args,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        if let Some(folder) = &self.export_cases {
            let names = export_cases(&self.options(console)?, folder, &Progress::new(console))?;
            console.print(&report::exported(folder, &names, console.json))?;
            return Ok(ExitCode::SUCCESS);
        }
        let named = [&self.model, &self.tolerances.file, &self.kernels.tuning]
            .into_iter()
            .flatten()
            .chain(&self.kernels.kernel);
        let named = named.cloned().collect();
        Target::check_reports(&Vec::from_iter(self.junit.iter().chain(&self.markdown).cloned()), &named)?;
        // However this run ends, the reports of an earlier one must not be taken for its own.
        self.write_reports(&Verification::ended_by(error!(Invalid, "it is still running, or was killed")), &named)?;

        let (verification, drafts) = match self.verification(console) {
            Ok(found) => found,
            Err(error) => {
                self.write_reports(&Verification::ended_by(Error::new(error.kind, &error)), &named)?;
                return Err(error);
            }
        };
        self.write_reports(&verification, &verification.inputs)?;
        let repeat_command = &|result: &CaseResult| self.repeat_command(result);
        let report = VerifyReport { verification: &verification, seed: self.seed, drafts: &drafts, repeat_command };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        verification.into_passed().map(exit::of_checks)
    }

    fn verification(&self, console: &Console) -> Result<(Verification, Vec<Drafted>)> {
        let mut options = self.options(console)?;
        if let Some(folder) = &self.check_outputs {
            return Ok((check_outputs(&options, folder)?, Vec::new()));
        }
        signals::defer_the_first()?;
        if self.init.is_empty() {
            return Ok((Self::run_kernels(&options, console)?, Vec::new()));
        }
        let drafts = draft_manifests(&self.init, options.kernels.patience, &Progress::new(console))?;
        console.say(&report::drafts(&drafts))?;
        let with = |outcome| Vec::from_iter(drafts.iter().filter(|it| it.outcome == outcome));
        if let ([], []) = (&with(DraftOutcome::Works)[..], &with(DraftOutcome::Unsolved)[..]) {
            let cause =
                drafts.iter().find_map(|it| it.notes.first()).map_or("each shader's exists already", String::as_str);
            bail!(Invalid, "no manifest was written: {cause}");
        }
        options.kernels.manifests = with(DraftOutcome::Works).iter().map(|it| it.manifest.clone()).collect();
        let mut found = if options.kernels.manifests.is_empty() {
            Verification::default()
        } else {
            Self::run_kernels(&options, console)?
        };
        found.failed_kernels.extend(unsolved(&drafts));
        Ok((found, drafts))
    }

    fn run_kernels(options: &VerifyOptions, console: &Console) -> Result<Verification> {
        let (progress, shown) = (Progress::new(console), RefCell::new(Vec::new()));
        let starting = |about: &About| {
            if !shown.borrow().contains(&about.adapter) {
                shown.borrow_mut().push(about.adapter.clone());
                progress.clear();
                console.say(&report::adapter(about))?;
            }
            Ok(())
        };
        verify(options, &starting, &progress)
    }

    fn write_reports(&self, verification: &Verification, inputs: &Inputs) -> Result<()> {
        let report = VerifyReport {
            verification,
            seed: self.seed,
            drafts: &[],
            repeat_command: &|result| self.repeat_command(result),
        };
        Target::write_report(self.junit.as_deref(), inputs, || Ok(report.junit()?.into()))?;
        Target::write_report(self.markdown.as_deref(), inputs, || Ok(report.markdown().into()))
    }

    fn options(&self, console: &Console) -> Result<VerifyOptions> {
        Ok(VerifyOptions {
            kernels: self.kernels.options(&Progress::new(console))?,
            model: self.model.clone(),
            case_names: self.case.clone(),
            only_forward: self.forward,
            seed: self.seed,
            tolerances: self.tolerances.load()?,
            other_inputs: self.tolerances.file.iter().cloned().collect(),
            shapes: self.shape.clone(),
            fails_on_skip: self.fail_on_skip,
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
            ("--shape", (!self.shape.is_empty()).then(|| format!("{}x{}", result.problem.rows, result.problem.cols))),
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

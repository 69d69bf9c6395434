//! `qtool verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, signals, tolerances};
use crate::error::{Result, bail, ensure};
use crate::model::Model;
use crate::output::{Inputs, Target};
use crate::report::verify::{self as report, VerifyReport};
use crate::runner::manifest::UserKernel;
use crate::runner::{Origin, OwnKernels, Runner};
use crate::verify::exported::{self, Absent};
use crate::verify::{CaseResult, Findings, Job, Tolerances, run};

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
        let tolerances = self.tolerances.load()?;
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let kernels = self.kernels.user_kernels()?;
        let named = [&self.tolerances.file, &self.kernels.tuning].into_iter().flatten().cloned();
        let named = named.chain(model.iter().flat_map(crate::import::files));
        let inputs: Inputs = named.chain(kernels.iter().flat_map(UserKernel::files)).collect();
        let junit = self.junit.as_ref().map(|path| Target::for_report(path, &inputs)).transpose()?;
        if let Some(folder) = &self.export_cases {
            return self.export(folder, model.as_ref(), tolerances, console);
        }
        if let Some(folder) = &self.check_outputs {
            let device = Absent::new(folder);
            let findings = device.check(folder, &self.kernels.selection(), &self.case, &tolerances)?;
            return self.report(&[&device], &findings, junit, console);
        }

        let (progress, timeout) = (Progress::new(console), self.kernels.timeout());
        let is_ours = kernels.is_empty() && self.kernels.ggml.is_empty();
        let needs_device = is_ours || kernels.iter().any(UserKernel::needs_device);
        let device = needs_device.then(|| self.kernels.open_device(&progress)).transpose()?;
        let mut runners: Vec<Box<dyn Runner>> = Vec::new();
        if let Some(device) = device.as_ref().filter(|_| is_ours) {
            runners.push(Box::new(OwnKernels::for_threads(device, run::threads())?));
        }
        for kernel in &kernels {
            runners.push(Box::new(kernel.open(device.as_ref(), timeout)?.with_other_widths(timeout)?));
        }
        runners
            .extend(self.kernels.open_ggml(&progress)?.into_iter().map(|runner| Box::new(runner) as Box<dyn Runner>));

        let job = self.job(runners.iter().map(|runner| &**runner).collect(), model.as_ref(), tolerances);
        let cases = job.cases(&progress)?;
        console.say(&report::adapters(&job.runners))?;
        signals::defer_the_first()?;
        let findings = job.run(cases, &progress)?;
        progress.clear();
        self.report(&job.runners, &findings, junit, console)
    }

    fn is_narrowed(&self) -> bool {
        let selection = self.kernels.selection();
        !(selection.formats.is_empty()
            && selection.ops.is_empty()
            && selection.activations.is_empty()
            && self.case.is_empty())
    }

    fn job<'a>(&'a self, runners: Vec<&'a dyn Runner>, model: Option<&'a Model>, tolerances: Tolerances) -> Job<'a> {
        Job { runners, model, selection: self.kernels.selection(), case_names: &self.case, seed: self.seed, tolerances }
    }

    fn export(
        &self,
        folder: &Path,
        model: Option<&Model>,
        tolerances: Tolerances,
        console: &Console,
    ) -> Result<ExitCode> {
        let (device, progress) = (Absent::new(folder), Progress::new(console));
        ensure!(
            self.is_narrowed(),
            Invalid,
            "all the cases would take gigabytes; choose some with --op, --format or --case"
        );
        let names = exported::export(folder, &self.job(vec![&device], model, tolerances).cases(&progress)?, &progress)?;
        model.map(Model::check_unchanged).transpose()?;
        progress.clear();
        console.print(&report::exported(folder, &names, console.json))?;
        Ok(ExitCode::SUCCESS)
    }

    fn report(
        &self,
        runners: &[&dyn Runner],
        findings: &Findings<'_>,
        junit: Option<Target>,
        console: &Console,
    ) -> Result<ExitCode> {
        let repeat_command = &|result: &CaseResult<'_>| self.repeat_command(result);
        let kernels: Vec<_> = runners.iter().map(|runner| runner.about()).collect();
        let report = VerifyReport {
            kernels: &kernels,
            seed: self.seed,
            is_whole: !self.is_narrowed() && self.model.is_none(),
            findings,
            repeat_command,
        };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        junit.map(|target| report.junit().and_then(|xml| Ok(target.write(xml.as_bytes())?))).transpose()?;
        if let Some(kernel) = report.untested() {
            bail!(Invalid, "nothing was compared for {kernel}, so it is not shown to be right");
        }
        Ok(exit::of_checks(report.passed()))
    }

    fn repeat_command(&self, result: &CaseResult<'_>) -> String {
        let text = |path: &PathBuf| Some(path.display().to_string());
        let mut flags = match &result.kernel.origin {
            Origin::Own => Vec::new(),
            Origin::Manifest(path) => vec![("--kernel", text(path))],
            Origin::Ggml { folder, backend } => vec![("--ggml", text(folder)), ("--backend", Some(backend.clone()))],
            Origin::Outputs(folder) => vec![("--check-outputs", text(folder))],
        };
        flags.extend([
            ("--format", Some(result.problem.format.to_string())),
            ("--op", Some(result.problem.op.name().into())),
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

//! `qtool verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, exit, selection, tolerances};
use crate::error::Result;
use crate::gpu::manifest::UserKernel;
use crate::gpu::{Builtin, Kernel};
use crate::model::Model;
use crate::output::Target;
use crate::report::verify::VerifyReport;
use crate::verify::{CaseResult, Job};

const EXAMPLES: &str = "\
Examples:
  qtool verify                              every kernel of qtool's, on this machine's GPU
  qtool verify model.gguf --op matvec       on that model's own tensors
  qtool verify --kernel my.toml --junit r.xml   your own shader, with a report for CI";

/// Run GPU kernels and compare their results with the CPU decoders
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

    #[command(flatten)]
    tolerances: tolerances::Args,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let tolerances = self.tolerances.load()?;
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let user_kernel = self.kernels.user_kernel()?;
        let named = [&self.model, &self.tolerances.file].into_iter().flatten().cloned();
        let inputs: Vec<_> = named.chain(user_kernel.iter().flat_map(UserKernel::files)).collect();
        let junit = self.junit.as_ref().map(|path| Target::for_report(path, &inputs)).transpose()?;

        let gpu = self.kernels.open_gpu()?;
        let kernel: Box<dyn Kernel> = match user_kernel {
            Some(kernel) => Box::new(kernel),
            None => Box::new(Builtin::new(&gpu)?),
        };
        let job = Job {
            gpu: &gpu,
            reopen: &|| self.kernels.open_gpu(),
            kernel: &*kernel,
            model: model.as_ref(),
            selection: self.kernels.selection(),
            case_names: &self.case,
            seed: self.seed,
            tolerances,
        };
        let progress = Progress::new(console);
        let cases = job.cases(&progress)?;
        console.say(&format!("Adapter: {}\n\n", gpu.info.describe()))?;
        let results = job.run(&cases.cases, &progress)?;
        progress.clear();

        let repeat_command = &|result: &CaseResult| self.repeat_command(result);
        let report = VerifyReport {
            adapter: &gpu.info,
            kernel: kernel.name(),
            seed: self.seed,
            results: &results,
            left_out: &cases.left_out,
            repeat_command,
        };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        if let Some(target) = junit {
            target.write(report.junit()?.as_bytes())?;
        }
        Ok(exit::of_checks(report.passed()))
    }

    fn repeat_command(&self, result: &CaseResult) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            ("--kernel", path(&self.kernels.kernel)),
            ("--format", Some(result.problem.format.to_string())),
            ("--op", Some(result.problem.op.name().into())),
            ("--activations", Some(result.problem.activations.name().into())),
            ("--case", Some(result.name.clone())),
            ("--seed", Some(self.seed.to_string())),
            ("--adapter", self.kernels.adapter.clone()),
        ];
        let flags = flags
            .into_iter()
            .chain(self.tolerances.flags())
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
            .flatten();
        shell_words::join(["qtool".into(), "verify".into()].into_iter().chain(path(&self.model)).chain(flags))
    }
}

//! `qtool verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;

use super::{CHECK_FAILED, Console, selection};
use crate::gpu::{Builtin, Kernel};
use crate::model::Model;
use crate::output::Target;
use crate::report::verify::VerifyReport;
use crate::verify::{self, Case, CaseResult, Overrides, Tolerances, from_model, suite};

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

    /// A result passes if |got - want| <= atol + rtol * size
    #[arg(long, value_name = "X", value_parser = Overrides::parse_limit, allow_negative_numbers = true, help_heading = "Tolerances")]
    atol: Option<f64>,

    /// The size is the block's largest weight for dequant, and norm(row) * norm(input) for sums
    #[arg(long, value_name = "X", value_parser = Overrides::parse_limit, allow_negative_numbers = true, help_heading = "Tolerances")]
    rtol: Option<f64>,

    /// The limit on a case's squared error, as a share of its squared results
    #[arg(long, value_name = "X", value_parser = Overrides::parse_limit, allow_negative_numbers = true, help_heading = "Tolerances")]
    nmse: Option<f64>,

    /// A TOML file that sets those three by op and format; the flags win over it
    #[arg(long, value_name = "FILE", help_heading = "Tolerances")]
    tolerances: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<ExitCode> {
        let tolerances = Tolerances::new(
            self.tolerances.as_deref(),
            Overrides { atol: self.atol, rtol: self.rtol, nmse: self.nmse },
        )?;
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let user_kernel = self.kernels.user_kernel()?;
        let inputs: Vec<&Path> =
            [&self.model, &self.kernels.kernel, &self.tolerances].into_iter().flatten().map(PathBuf::as_path).collect();
        let junit = self.junit.as_ref().map(|path| Target::new(path, &inputs, true)).transpose()?;

        let gpu = self.kernels.open_gpu()?;
        let kernel: Box<dyn Kernel> = match user_kernel {
            Some(kernel) => Box::new(kernel),
            None => Box::new(Builtin::new(&gpu)?),
        };
        let selection = self.kernels.selection();
        let cases = self.named_cases(match &model {
            Some(model) => from_model::cases(model, &*kernel, &selection, self.seed),
            None => suite::cases(&gpu, &*kernel, &selection, self.seed),
        })?;
        self.warn_of_gaps(console, model.as_ref(), &cases);

        console.say(&format!("Adapter: {}\n\n", gpu.info.describe()))?;
        let bar = console.case_bar(cases.len())?;
        let results = verify::run(&gpu, &*kernel, &cases, &tolerances, &|| bar.inc(1));
        bar.finish_and_clear();

        let repeat_command = &|result: &CaseResult| self.repeat_command(result);
        let report = VerifyReport {
            adapter: &gpu.info,
            kernel: kernel.name(),
            seed: self.seed,
            results: &results?,
            repeat_command,
        };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        if let Some(target) = junit {
            target.write(report.junit()?.as_bytes())?;
        }
        Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::from(CHECK_FAILED) })
    }

    fn named_cases<'a>(&self, mut cases: Vec<Case<'a>>) -> anyhow::Result<Vec<Case<'a>>> {
        let source = match (&self.model, &self.kernels.kernel) {
            (Some(_), Some(_)) => "the model has no such tensor in a shape that the kernel supports",
            (Some(_), None) => "the model has no tensor for those formats and ops",
            (None, Some(_)) => {
                "the kernel implements none of those formats and ops, or its `shapes.when` rules every case out"
            }
            (None, None) => "there is no kernel for those formats and ops",
        };
        ensure!(!cases.is_empty(), "nothing is selected: {source}");
        for name in &self.case {
            ensure!(
                cases.iter().any(|case| case.name == *name),
                "nothing is selected by --case {name}; --json lists the names"
            );
        }
        cases.retain(|case| self.case.is_empty() || self.case.contains(&case.name));
        Ok(cases)
    }

    /// A pass must not be taken to cover what did not run.
    fn warn_of_gaps(&self, console: &Console, model: Option<&Model>, cases: &[Case<'_>]) {
        let mut wanted = self.kernels.selection().formats;
        if let Some(model) = model.filter(|_| wanted.is_empty() && self.kernels.kernel.is_none()) {
            wanted.extend(
                model
                    .tensors()
                    .iter()
                    .map(|tensor| tensor.format())
                    .filter(|format| format.is_quantized() && format.shader.is_none()),
            );
        }
        wanted.sort_by_key(|format| format.name());
        wanted.dedup();
        for format in wanted.into_iter().filter(|format| cases.iter().all(|case| case.problem.format != *format)) {
            console.warn(&format!("no case covers {format}"));
        }
    }

    fn repeat_command(&self, result: &CaseResult) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let limit = |limit: Option<f64>| limit.map(|limit| format!("{limit:e}"));
        let flags = [
            ("--kernel", path(&self.kernels.kernel)),
            ("--format", Some(result.problem.format.to_string())),
            ("--op", Some(result.problem.op.name().into())),
            ("--activations", Some(result.problem.activations.name().into())),
            ("--case", Some(result.name.clone())),
            ("--seed", Some(self.seed.to_string())),
            ("--adapter", self.kernels.adapter.clone()),
            ("--tolerances", path(&self.tolerances)),
            ("--atol", limit(self.atol)),
            ("--rtol", limit(self.rtol)),
            ("--nmse", limit(self.nmse)),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
        shell_words::join(["qtool".into(), "verify".into()].into_iter().chain(path(&self.model)).chain(flags))
    }
}

//! `qtool verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::{CHECK_FAILED, Console, selection, tolerances};
use crate::gpu::manifest::UserKernel;
use crate::gpu::{Builtin, Gpu, Kernel};
use crate::model::Model;
use crate::names;
use crate::output::Target;
use crate::report::verify::VerifyReport;
use crate::text::{listing, plural};
use crate::verify::{self, Case, CaseResult, Cases, from_model, suite};

const EXAMPLES: &str = "\
Examples:
  qtool verify                              every kernel of qtool's, on this machine's GPU
  qtool verify model.gguf --op matvec       on that model's own tensors
  qtool verify --kernel my.toml --junit r.xml   your own shader, with a report for CI";

const MOST_LEFT_OUT_SHOWN: usize = 6;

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
    pub fn run(self, console: &Console) -> anyhow::Result<ExitCode> {
        let tolerances = self.tolerances.load()?;
        let model = self.model.as_ref().map(Model::open).transpose()?;
        let user_kernel = self.kernels.user_kernel()?;
        let named = [&self.model, &self.tolerances.file].into_iter().flatten().map(PathBuf::as_path);
        let inputs: Vec<&Path> = named.chain(user_kernel.iter().flat_map(UserKernel::files)).collect();
        let junit = self.junit.as_ref().map(|path| Target::for_report(path, &inputs)).transpose()?;

        let gpu = self.kernels.open_gpu()?;
        let kernel: Box<dyn Kernel> = match user_kernel {
            Some(kernel) => Box::new(kernel),
            None => Box::new(Builtin::new(&gpu)?),
        };
        let selection = self.kernels.selection();
        let Cases { cases, left_out } = match &model {
            Some(model) => from_model::cases(model, &*kernel, &selection, self.seed),
            None => suite::cases(&gpu, &*kernel, &selection, self.seed),
        };
        if !left_out.is_empty() && self.case.is_empty() {
            let more = if left_out.len() > MOST_LEFT_OUT_SHOWN { ", and more" } else { "" };
            let shown = left_out[..left_out.len().min(MOST_LEFT_OUT_SHOWN)].join("; ");
            console.warn(&format!(
                "{} left out, in shapes that the kernel does not support: {shown}{more}",
                plural(left_out.len(), "case")
            ));
        }
        let cases = self.named_cases(cases)?;
        self.warn_of_gaps(console, model.as_ref(), &cases);
        let idle = tolerances.idle_tables(cases.iter().map(|case| &case.problem));
        if !idle.is_empty() && self.case.is_empty() {
            console.warn(&format!("no case comes under the tolerances for {}", listing(idle, MOST_LEFT_OUT_SHOWN)));
        }

        console.say(&format!("Adapter: {}\n\n", gpu.info.describe()))?;
        let bar = console.case_bar(cases.len())?;
        let spares = self.spare_devices(&gpu, &*kernel)?;
        let spares = spares.iter().map(|(gpu, kernel)| (gpu, kernel as &dyn Kernel));
        let workers: Vec<_> = [(&gpu, &*kernel)].into_iter().chain(spares).collect();
        let results = verify::run(&workers, &cases, &tolerances, &|| bar.inc(1));
        bar.finish_and_clear();

        let repeat_command = &|result: &CaseResult| self.repeat_command(result);
        let report = VerifyReport {
            adapter: &gpu.info,
            kernel: kernel.name(),
            seed: self.seed,
            results: &results?,
            left_out: &left_out,
            repeat_command,
        };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        if let Some(target) = junit {
            target.write(report.junit()?.as_bytes())?;
        }
        Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::from(CHECK_FAILED) })
    }

    /// A software device compiles one shader at a time, so each further thread gets a device of its own.
    fn spare_devices(&self, gpu: &Gpu, kernel: &dyn Kernel) -> anyhow::Result<Vec<(Gpu, Builtin)>> {
        let count = if gpu.info.is_software() && kernel.is_builtin() { verify::threads() - 1 } else { 0 };
        let open = |_| {
            let gpu = self.kernels.open_gpu()?;
            Ok(Builtin::new(&gpu).map(|kernel| (gpu, kernel))?)
        };
        (0..count).map(open).collect()
    }

    fn named_cases<'a>(&self, mut cases: Vec<Case<'a>>) -> anyhow::Result<Vec<Case<'a>>> {
        let source = match (&self.model, &self.kernels.kernel) {
            (Some(_), Some(_)) => "the model has no tensor of a format and shape that the kernel supports",
            (Some(_), None) => "the model has no tensor for those formats and ops",
            (None, Some(_)) => {
                "the kernel implements none of those formats and ops, or its `shapes.when` rules every case out"
            }
            (None, None) => "there is no kernel for those formats and ops",
        };
        ensure!(!cases.is_empty(), "nothing is selected: {source}");
        let known: Vec<_> = cases.iter().map(|case| case.name.clone()).collect();
        let find = |name: &String| names::find("case", name, known.iter().map(|name| (name.as_str(), name)));
        let wanted: Vec<_> = self
            .case
            .iter()
            .map(find)
            .collect::<Result<_, _>>()
            .context("nothing is selected among this kernel's cases")?;
        cases.retain(|case| wanted.is_empty() || wanted.contains(&&case.name));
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

//! `qtool inspect`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use regex::Regex;

use super::progress::Progress;
use super::{Console, build, device, exit, session};
use crate::error::Result;
use crate::inspect::{Against, InspectOptions, check_several, inspect};
use crate::output::Target;
use crate::report::inspect::{InspectReport, html, several, values};

const EXAMPLES: &str = "\
Examples:
  qtool inspect model.gguf                                  one screen: size, types, who loads it
  qtool inspect model.gguf --key tokenizer.chat_template    one value, for a pipe
  qtool inspect hf://OWNER/REPO/model.gguf --context 16384 --memory 8GB    does it fit? with no download
  qtool inspect out/*.gguf --check                          each file, and whether a projector fits the models
  qtool inspect model.gguf --stats --filter ffn_down
  qtool inspect model.gguf --check --against original.gguf --max-error 0.1
  qtool inspect model.gguf --against original.gguf --text eval.txt --html report.html";

/// Show what is in a model, check it, or compare it with its original
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file or any shard of one, here or at https://HOST/FILE or hf://OWNER/REPO/FILE; or a safetensors file, index or folder
    file: PathBuf,

    /// More files to check. A projector among them must fit each model
    #[arg(requires = "check", conflicts_with_all = ["tensors", "metadata", "filter", "stats", "tensor", "against", "html", "context"])]
    more: Vec<PathBuf>,

    /// List the tensors
    #[arg(long)]
    tensors: bool,

    /// List the keys, with long values shortened
    #[arg(long)]
    metadata: bool,

    /// Print one value in full, and nothing else
    #[arg(long, conflicts_with_all = ["tensors", "metadata", "filter", "stats", "check", "tensor", "against", "html", "context"])]
    key: Option<String>,

    /// Only the tensors and keys with a match in their name
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    filter: Option<Regex>,

    /// Each tensor's range, RMS, outliers, zeros and values that are not finite
    #[arg(long)]
    stats: bool,

    /// One tensor's statistics and histogram
    #[arg(long, value_name = "NAME", conflicts_with = "filter")]
    tensor: Option<String>,

    /// One block of that tensor: its bytes, fields and decoded values
    #[arg(long, value_name = "N", requires = "tensor")]
    block: Option<u64>,

    /// Read every weight, and exit 1 for whatever llama.cpp would reject or a user would regret
    #[arg(long)]
    check: bool,

    /// Each tensor's error against this model, the worst first
    #[arg(long, value_name = "ORIGINAL")]
    against: Option<PathBuf>,

    /// Exit 1 if a tensor's relative RMSE is above this, or cannot be measured
    #[arg(long, value_name = "X", requires = "against", value_parser = super::values::limit,
        allow_negative_numbers = true)]
    max_error: Option<f64>,

    /// Also weigh each error by this importance matrix
    #[arg(long, value_name = "FILE", requires = "against")]
    imatrix: Option<PathBuf>,

    /// Run both models on this text: KL divergence, top-token agreement and perplexity
    #[arg(long, value_name = "FILE", requires = "against")]
    text: Option<PathBuf>,

    /// How many chunks of 512 tokens to run [default: what the text has, up to 32]
    #[arg(long, value_name = "N", requires = "text", value_parser = clap::value_parser!(u16).range(1..))]
    chunks: Option<u16>,

    /// Exit 1 if the mean KL divergence is above this
    #[arg(long, value_name = "X", requires = "text", value_parser = super::values::limit,
        allow_negative_numbers = true)]
    max_kld: Option<f64>,

    #[command(flatten)]
    device: device::Args,

    /// A llama.cpp whose types to know, and to decode with its own library
    #[arg(long, value_name = "BUILD")]
    ggml: Option<PathBuf>,

    /// Also write a page with the sizes, and a map of types and errors by layer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    session: session::Args,

    /// Exit 1 unless it fits in this much, such as 8GB; and give the longest context that does
    #[arg(long, value_name = "SIZE", requires = "context", value_parser = super::values::size, help_heading = "Memory")]
    memory: Option<u64>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        build::open(self.ggml.as_deref())?;
        if !self.more.is_empty() {
            let checked = &check_several(&[vec![self.file], self.more].concat(), &Progress::new(console))?;
            console.print(&if console.json { several::json(checked) } else { several::text(checked) })?;
            return Ok(exit::of_checks(checked.passed()));
        }
        let found = &inspect(&self.file, &self.options()?, &Progress::new(console))?;

        let report = InspectReport { found, colour: console.colour };
        let name = self.file.file_name().unwrap_or(self.file.as_os_str()).to_string_lossy();
        Target::write_report(self.html.as_deref(), &found.inputs, || Ok(html::page(&report, &name).into()))?;
        if console.json {
            console.print(&report.json())?;
        } else if self.key.is_some() {
            console.print_bytes(&values::whole(&found.keys[0].1, std::io::stdout().is_terminal()))?;
            found.problems.iter().for_each(|problem| console.warn(problem));
        } else {
            console.print(&self.text(&report))?;
        }
        Ok(exit::of_checks(found.passed))
    }

    fn options(&self) -> Result<InspectOptions> {
        let device = self.device.choice()?;
        let against = |original| Against {
            original,
            max_error: self.max_error,
            imatrix: self.imatrix.clone(),
            text: self.text.clone(),
            chunks: self.chunks.map(usize::from),
            max_kld: self.max_kld,
            device,
        };
        Ok(InspectOptions {
            filter: self.filter.clone(),
            key: self.key.clone(),
            tensor: self.tensor.clone(),
            block: self.block,
            stats: self.stats,
            check: self.check,
            against: self.against.clone().map(against),
            session: self.session.session(),
            memory: self.memory,
            reports: self.html.iter().cloned().collect(),
        })
    }

    fn text(&self, report: &InspectReport<'_>) -> String {
        let one_tensor = self.tensor.is_some();
        let only_filter = self.filter.is_some() && !(self.metadata || self.stats || self.against.is_some());
        type Section = fn(&InspectReport<'_>) -> String;
        let sections: [(bool, Section); 8] = [
            (self.metadata, |report| report.metadata_text()),
            (self.tensors || one_tensor || only_filter, |report| report.tensors_text()),
            (self.stats || one_tensor && self.block.is_none(), |report| report.stats_text()),
            (one_tensor && !report.found.stats.is_empty(), |report| report.histogram_text()),
            (self.block.is_some(), |report| report.block_text()),
            (self.against.is_some(), |report| report.comparison_text()),
            (self.text.is_some(), |report| report.divergence_text()),
            (report.found.fit.is_some(), |report| report.fit_text()),
        ];
        let shown: Vec<_> = sections.iter().filter(|(wanted, _)| *wanted).map(|(_, section)| section(report)).collect();
        let body = if shown.is_empty() { report.summary_text() } else { shown.join("\n") };
        body + &report.problems_text()
            + if self.check && report.found.problems.is_empty() { "\nNo problems found.\n" } else { "" }
    }
}

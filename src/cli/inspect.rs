//! `qtool inspect`.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use regex_lite::Regex;

use super::{CHECK_FAILED, Console};
use crate::forward::divergence::Divergence;
use crate::forward::{Chunks, Network, TooShort, Vocabulary};
use crate::inspect::against::Comparison;
use crate::inspect::check;
use crate::inspect::stats::{Block, Stats};
use crate::inspect::summary::Summary;
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;
use crate::model::{Container, Entry, Model, Survey, huggingface};
use crate::names;
use crate::output::Target;
use crate::report::inspect::{InspectReport, html, values};
use crate::text::printable;

const EXAMPLES: &str = "\
Examples:
  qtool inspect model.gguf                                  one screen: size, types, who loads it
  qtool inspect model.gguf --key tokenizer.chat_template    one value, for a pipe
  qtool inspect model.gguf --stats --filter ffn_down
  qtool inspect model.gguf --check --against original.gguf --max-error 0.1
  qtool inspect model.gguf --against original.gguf --text eval.txt --html report.html";

/// Show what is in a model, check it, or compare it with its original
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file or any shard of one; or a safetensors file, index or folder
    file: PathBuf,

    /// List the tensors
    #[arg(long)]
    tensors: bool,

    /// List the keys, with long values shortened
    #[arg(long)]
    metadata: bool,

    /// Print one value in full, and nothing else
    #[arg(long, conflicts_with_all = ["tensors", "metadata", "filter", "stats", "check", "tensor", "against", "html"])]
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

    /// Also write a page with the sizes, and a map of types and errors by layer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<ExitCode> {
        let mut survey = Survey::of(&self.file)?;
        let mut original = self.against.as_deref().map(Survey::of).transpose()?;
        // A checkpoint is compared with a GGUF, weighed and run as the GGUF that it would become.
        if let Some(original) = &mut original
            && (original.container != survey.container || self.text.is_some() || self.imatrix.is_some())
        {
            for side in [&mut survey, original].into_iter().filter(|side| side.container == Container::Safetensors) {
                *side = Survey::of_model(huggingface::open_as_gguf(side.model.path(), false)?.0);
            }
        }
        let models = [Some(&survey), original.as_ref()].into_iter().flatten().flat_map(|side| side.model.files());
        let companions: Vec<_> =
            [&self.file].into_iter().chain(&self.against).flat_map(|path| huggingface::companions(path)).collect();
        let inputs: Vec<_> = models
            .chain([&self.imatrix, &self.text].into_iter().flatten().chain(&companions).map(PathBuf::as_path))
            .collect();
        let page = self.html.as_deref().map(|path| Target::for_report(path, &inputs)).transpose()?;

        let report = self.examine(&survey, original.as_ref(), console)?;
        if let Some(page) = page {
            let name = self.file.file_name().unwrap_or(self.file.as_os_str());
            page.write(html::page(&report, &name.to_string_lossy()).as_bytes())?;
        }
        if console.json {
            console.print(&report.json())?;
        } else if self.key.is_some() {
            console.print_bytes(&values::whole(report.keys[0].1, std::io::stdout().is_terminal()))?;
            report.problems.iter().for_each(|problem| console.warn(problem));
        } else {
            console.print(&self.text(&report))?;
        }
        // A type that qtool does not know is no fault of the file's, unless it is being checked.
        let is_gate = self.check || self.max_error.is_some() || self.max_kld.is_some();
        let failed = if is_gate {
            !report.problems.is_empty()
        } else {
            survey.problems.iter().any(|problem| problem.is_incomplete())
        };
        Ok(if failed { ExitCode::from(CHECK_FAILED) } else { ExitCode::SUCCESS })
    }

    fn examine<'a>(
        &self,
        survey: &'a Survey,
        original: Option<&Survey>,
        console: &Console,
    ) -> anyhow::Result<InspectReport<'a>> {
        let model = &survey.model;
        let matches =
            |name: &[u8]| self.filter.as_ref().is_none_or(|filter| filter.is_match(&String::from_utf8_lossy(name)));
        let tensor = self
            .tensor
            .as_ref()
            .map(|name| look_up("tensor", name, survey.entries.iter().map(|entry| &entry.name[..])))
            .transpose()?;
        let key = self
            .key
            .as_ref()
            .map(|name| look_up("key", name, model.metadata().iter().map(|(key, _)| key)))
            .transpose()?;
        let selected = |name: &[u8]| matches(name) && tensor.is_none_or(|only| only == name);
        let entries: Vec<&Entry> =
            survey.entries.iter().filter(|entry| key.is_none() && selected(&entry.name)).collect();
        ensure!(
            self.max_error.is_none() || !entries.is_empty(),
            "no tensor is selected, so --max-error would check nothing"
        );

        let readable =
            || entries.iter().filter_map(|entry| entry.tensor.as_ref().filter(|tensor| tensor.format().can_decode()));
        let mut stats = HashMap::new();
        if self.stats || tensor.is_some() && self.block.is_none() {
            for tensor in readable() {
                stats.insert(tensor.name.as_slice(), Stats::of(model, tensor)?);
            }
        }
        let block = self
            .block
            .map(|index| Block::of(model, readable().next().context("that tensor cannot be decoded")?, index))
            .transpose()?;

        let mut problems: Vec<_> = survey.problems.iter().map(ToString::to_string).collect();
        if self.check {
            problems.extend(check::problems(survey)?);
        }
        let (mut comparison, mut divergence) = (None, None);
        if let Some(original) = original {
            problems.extend(original.problems.iter().map(ToString::to_string));
            let importance = self.importance(&original.model, console)?;
            divergence =
                self.text.as_deref().map(|text| self.divergence(model, &original.model, text, console)).transpose()?;
            let compared = comparison.insert(Comparison::new(survey, original, &importance, &selected)?);
            problems.extend(self.max_error.into_iter().flat_map(|limit| compared.beyond(limit)));
        }
        if let Some((limit, kld)) = self.max_kld.zip(divergence.as_ref().map(|divergence| divergence.kld.mean))
            && (kld > limit || kld.is_nan())
        {
            problems.push(format!("the KL divergence is {kld:.5}, above {limit}"));
        }
        let keys =
            model.metadata().iter().filter(|(name, _)| matches(name) && key.is_none_or(|only| only == *name)).collect();
        Ok(InspectReport {
            summary: Summary::of(survey),
            entries,
            keys,
            stats,
            block,
            comparison,
            divergence,
            problems,
            colour: console.colour,
        })
    }

    fn importance(&self, original: &Model, console: &Console) -> anyhow::Result<Importance> {
        let Some(path) = &self.imatrix else { return Ok(Importance::default()) };
        let (importance, warnings) =
            Importance::new(original, Some(Imatrix::open(path)?)).with_context(|| path.display().to_string())?;
        warnings.iter().for_each(|warning| console.warn(warning));
        Ok(importance)
    }

    fn divergence(&self, copy: &Model, original: &Model, text: &Path, console: &Console) -> anyhow::Result<Divergence> {
        let (count, too_short) =
            self.chunks.map_or((32, TooShort::UseWhatThereIs), |count| (count.into(), TooShort::Refuse));
        let [original, copy] = [original, copy].map(|model| {
            let cannot_run = || format!("{}: --text cannot run this model", model.path().display());
            let network = Network::new(model).with_context(cannot_run)?;
            let chunks =
                Chunks::read(text, &Vocabulary::of(model).with_context(cannot_run)?, &network.shape, count, too_short)?;
            anyhow::Ok((network, chunks))
        });
        let ((original, chunks), (copy, its_chunks)) = (original?, copy?);
        ensure!(chunks == its_chunks, "the two models make different tokens of the text, so they cannot be compared");
        let bar = console.work_bar("Running", copy.steps(&chunks) + original.steps(&chunks))?;
        Divergence::measure(&copy, &original, &chunks, &|steps| {
            bar.inc(steps);
            Ok(())
        })
    }

    fn text(&self, report: &InspectReport<'_>) -> String {
        let one_tensor = self.tensor.is_some();
        let only_filter = self.filter.is_some() && !(self.metadata || self.stats || self.against.is_some());
        type Section = fn(&InspectReport<'_>) -> String;
        let sections: [(bool, Section); 7] = [
            (self.metadata, |report| report.metadata_text()),
            (self.tensors || one_tensor || only_filter, |report| report.tensors_text()),
            (self.stats || one_tensor && self.block.is_none(), |report| report.stats_text()),
            (one_tensor && !report.stats.is_empty(), |report| report.histogram_text()),
            (self.block.is_some(), |report| report.block_text()),
            (self.against.is_some(), |report| report.comparison_text()),
            (self.text.is_some(), |report| report.divergence_text()),
        ];
        let shown: Vec<_> = sections.iter().filter(|(wanted, _)| *wanted).map(|(_, section)| section(report)).collect();
        let body = if shown.is_empty() { report.summary_text() } else { shown.join("\n") };
        body + &report.problems_text()
            + if self.check && report.problems.is_empty() { "\nNo problems found.\n" } else { "" }
    }
}

/// An exact match comes first, since names in a file need not be in lower case.
fn look_up<'a>(kind: &'static str, wanted: &str, known: impl Iterator<Item = &'a [u8]>) -> anyhow::Result<&'a [u8]> {
    let known: Vec<_> = known.map(|name| (printable(name), name)).collect();
    match known.iter().find(|(shown, _)| shown == wanted) {
        Some((_, name)) => Ok(name),
        None => Ok(names::find(kind, wanted, known.iter().map(|(shown, name)| (shown.as_str(), *name)))?),
    }
}

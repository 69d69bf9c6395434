//! `qtool inspect`.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use regex_lite::Regex;

use super::{CHECK_FAILED, Console};
use crate::inspect::against::Comparison;
use crate::inspect::check;
use crate::inspect::stats::{Block, Stats};
use crate::inspect::summary::Summary;
use crate::model::{Entry, Survey};
use crate::names;
use crate::report::inspect::{InspectReport, values};
use crate::text::printable;
use crate::verify::Overrides;

const EXAMPLES: &str = "\
Examples:
  qtool inspect model.gguf                                  one screen: size, types, who loads it
  qtool inspect model.gguf --key tokenizer.chat_template    one value, for a pipe
  qtool inspect model.gguf --stats --filter ffn_down
  qtool inspect model.gguf --check --against original.gguf --max-error 0.1";

/// Show what is in a GGUF model, check it, or compare it with its original
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file, or any shard of one
    file: PathBuf,

    /// List the tensors
    #[arg(long)]
    tensors: bool,

    /// List the keys, with long values shortened
    #[arg(long)]
    metadata: bool,

    /// Print one value in full, and nothing else
    #[arg(long, conflicts_with_all = ["tensors", "metadata", "filter", "stats", "check", "tensor", "against"])]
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

    /// One block of that tensor: its bytes, scales and decoded values
    #[arg(long, value_name = "N", requires = "tensor")]
    block: Option<u64>,

    /// Read every weight, and exit 1 for whatever llama.cpp would reject or a user would regret
    #[arg(long)]
    check: bool,

    /// Each tensor's error against this model, the worst first
    #[arg(long, value_name = "ORIGINAL")]
    against: Option<PathBuf>,

    /// Exit 1 if a tensor's relative RMSE is above this, or cannot be measured
    #[arg(long, value_name = "X", requires = "against", value_parser = Overrides::parse_limit, allow_negative_numbers = true)]
    max_error: Option<f64>,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<ExitCode> {
        let survey = Survey::of(&self.file)?;
        let report = self.examine(&survey, console)?;
        if console.json {
            console.print(&report.json())?;
        } else if self.key.is_some() {
            console.print_bytes(&values::whole(report.keys[0].1, std::io::stdout().is_terminal()))?;
            report.problems.iter().for_each(|problem| console.warn(problem));
        } else {
            console.print(&self.text(&report))?;
        }
        // A type that qtool does not know is no fault of the file's, unless it is being checked.
        let is_gate = self.check || self.max_error.is_some();
        let failed = if is_gate {
            !report.problems.is_empty()
        } else {
            survey.problems.iter().any(|problem| problem.is_incomplete())
        };
        Ok(if failed { ExitCode::from(CHECK_FAILED) } else { ExitCode::SUCCESS })
    }

    fn examine<'a>(&self, survey: &'a Survey, console: &Console) -> anyhow::Result<InspectReport<'a>> {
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
        let mut comparison = None;
        if let Some(path) = &self.against {
            let original = Survey::of(path)?;
            problems.extend(original.problems.iter().map(ToString::to_string));
            let compared = comparison.insert(Comparison::new(survey, &original, &selected)?);
            problems.extend(self.max_error.into_iter().flat_map(|limit| compared.beyond(limit)));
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
            problems,
            colour: console.colour,
        })
    }

    fn text(&self, report: &InspectReport<'_>) -> String {
        let one_tensor = self.tensor.is_some();
        let only_filter = self.filter.is_some() && !(self.metadata || self.stats || self.against.is_some());
        type Section = fn(&InspectReport<'_>) -> String;
        let sections: [(bool, Section); 6] = [
            (self.metadata, |report| report.metadata_text()),
            (self.tensors || one_tensor || only_filter, |report| report.tensors_text()),
            (self.stats || one_tensor && self.block.is_none(), |report| report.stats_text()),
            (one_tensor && !report.stats.is_empty(), |report| report.histogram_text()),
            (self.block.is_some(), |report| report.block_text()),
            (self.against.is_some(), |report| report.comparison_text()),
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

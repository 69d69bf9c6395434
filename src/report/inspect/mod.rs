//! What `qtool inspect` found.

mod fit;
pub mod html;
pub mod several;
pub mod values;

use std::fmt::Write;

use serde_json::json;

use super::table::{Table, relative_error};
use crate::base::text::{count, plural, printable, size};
use crate::format::fields::Field;
use crate::forward::Estimate;
use crate::inspect::Findings;
use crate::inspect::against::TensorError;
use crate::inspect::summary::Share;
use crate::model::Entry;

const BAR_WIDTH: u64 = 50;

pub struct InspectReport<'a> {
    pub found: &'a Findings,
    pub colour: bool,
}

impl InspectReport<'_> {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let summary = &self.found.summary;
        let unknown = |text: &Option<String>| text.clone().unwrap_or_else(|| "not given".into());
        let (bytes, files) = (size(summary.file_bytes), plural(summary.files, "file"));
        let mut facts = vec![
            ("Name", unknown(&summary.name)),
            ("Architecture", unknown(&summary.architecture)),
            ("Parameters", count(summary.parameters as f64)),
            ("Size", format!("{bytes} in {files}, {:.2} bits per weight", summary.bits_per_weight)),
            ("Loads in", summary.runtimes.into()),
        ];
        facts.extend(summary.equalized.then(|| ("Equalized", "LoRA adapters made for the original do not fit".into())));
        facts
    }

    fn divergence_facts(&self) -> Vec<(&'static str, String)> {
        let Some(divergence) = &self.found.divergence else { return Vec::new() };
        let shown = |Estimate { mean, standard_error }, scale: f64, digits: usize| {
            format!("{:.digits$} \u{b1} {:.digits$}", mean * scale, standard_error * scale)
        };
        let original = shown(divergence.original_perplexity, 1.0, 3);
        vec![
            ("KL divergence", shown(divergence.kld, 1.0, 5)),
            ("Same top token", shown(divergence.top_token_agreement, 100.0, 1) + "%"),
            ("Perplexity", format!("{}; the original's is {original}", shown(divergence.perplexity, 1.0, 3))),
            (
                "Measured on",
                format!("{} in {}", plural(divergence.tokens, "token"), plural(divergence.chunks, "chunk")),
            ),
        ]
    }

    fn error(&self, entry: &Entry) -> Option<TensorError> {
        self.found.comparison.as_ref()?.errors.get(&entry.name).copied()
    }

    fn differences(&self) -> Vec<String> {
        let lists =
            self.found.comparison.iter().flat_map(|both| [&both.tensor_differences, &both.metadata_differences]);
        lists.flatten().cloned().collect()
    }

    pub fn summary_text(&self) -> String {
        let (by_type, by_role) =
            (self.shares("type", &self.found.summary.by_type), self.shares("role", &self.found.summary.by_role));
        format!("{}\n{by_type}\n{by_role}", aligned(&self.facts()))
    }

    pub fn fit_text(&self) -> String {
        self.found.fit.as_ref().map(|found| fit::text(found, self.colour)).unwrap_or_default()
    }

    pub fn divergence_text(&self) -> String {
        aligned(&self.divergence_facts())
    }

    fn shares(&self, heading: &str, shares: &[Share]) -> String {
        let total: f64 = shares.iter().map(|share| share.bytes as f64).sum();
        let mut table =
            Table::new(&[heading, ">tensors", ">weights", ">size", ">bits/weight", ">of size"], self.colour);
        for share in shares {
            table.row([
                share.name.clone(),
                share.tensors.to_string(),
                count(share.weights as f64),
                size(share.bytes),
                format!("{:.2}", share.bits_per_weight()),
                format!("{:.1}%", 100.0 * share.bytes as f64 / total.max(1.0)),
            ]);
        }
        table.render()
    }

    pub fn metadata_text(&self) -> String {
        let mut table = Table::new(&["key", "value"], self.colour);
        self.found.keys.iter().for_each(|(key, value)| table.row([printable(key), values::short(value)]));
        table.render()
    }

    /// A row for each of `entries`: its name and type, then `cells`.
    fn tensor_table<'e>(
        &self,
        headings: &[&str],
        entries: impl IntoIterator<Item = &'e Entry>,
        cells: impl Fn(&Entry) -> Vec<String>,
    ) -> String {
        let mut table = Table::new(&[&["tensor", "type"], headings].concat(), self.colour);
        for entry in entries {
            table.row([printable(&entry.name), entry.type_name.clone()].into_iter().chain(cells(entry)));
        }
        table.render()
    }

    pub fn tensors_text(&self) -> String {
        self.tensor_table(&[">shape", ">offset", ">size"], &self.found.entries, |entry| {
            let shape: Vec<_> = entry.shape.iter().map(u64::to_string).collect();
            vec![shape.join(" x "), entry.offset.to_string(), size(entry.bytes)]
        })
    }

    pub fn stats_text(&self) -> String {
        let headings = [">min", ">max", ">mean", ">RMS", ">outliers", ">zeros", ">not finite"];
        self.tensor_table(&headings, &self.found.entries, |entry| match self.found.stats.get(entry.name.as_slice()) {
            None => vec!["-".into(); headings.len()],
            Some(stats) => {
                let values = [stats.min.into(), stats.max.into(), stats.mean, stats.rms]
                    .map(|value: f64| format!("{value:.3e}"));
                values
                    .into_iter()
                    .chain([stats.outliers, stats.zeros, stats.non_finite].map(|count| count.to_string()))
                    .collect()
            }
        })
    }

    pub fn histogram_text(&self) -> String {
        let mut text = String::new();
        for stats in self.found.stats.values() {
            let step = (f64::from(stats.max) - f64::from(stats.min)) / stats.histogram.len() as f64;
            let most = stats.histogram.iter().copied().max().unwrap_or(0).max(1);
            let mut table = Table::new(&[">from", ">weights", ""], self.colour);
            for (bin, &count) in (0..).zip(&stats.histogram) {
                let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
                table.row([format!("{:.3e}", f64::from(stats.min) + step * f64::from(bin)), count.to_string(), bar]);
            }
            text += &table.render();
        }
        text
    }

    pub fn block_text(&self) -> String {
        let Some(block) = &self.found.block else { return String::new() };
        let mut text = format!("Block {}: row {}, from column {}\n", block.index, block.row, block.column);
        let whole = [Field { name: "bytes", offset: 0, bytes: block.bytes.len(), value: None }];
        for field in if block.fields.is_empty() { &whole[..] } else { &block.fields } {
            let _ = writeln!(
                text,
                "\n{}{}",
                field.name,
                field.value.map(|value| format!(" = {value:e}")).unwrap_or_default()
            );
            for (line, bytes) in block.bytes[field.offset..][..field.bytes].chunks(16).enumerate() {
                let bytes: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
                let _ = writeln!(text, "  {:>3}:{bytes}", field.offset + 16 * line);
            }
        }
        text += "\nValues\n";
        for (line, values) in block.values.chunks(8).enumerate() {
            let _ = writeln!(
                text,
                "  {:>3}:{}",
                8 * line,
                values.iter().map(|value| format!(" {value:>13.6e}")).collect::<String>()
            );
        }
        text
    }

    /// The worst first. Tensors that came through exactly are only counted.
    pub fn comparison_text(&self) -> String {
        let Some(comparison) = &self.found.comparison else { return String::new() };
        let rel_rmse =
            |entry: &Entry| self.error(entry).map_or(0.0, |error| error.weighted_rel_rmse.unwrap_or(error.rel_rmse));
        let mut changed: Vec<_> = self.found.entries.iter().filter(|entry| rel_rmse(entry) > 0.0).collect();
        changed.sort_by(|a, b| rel_rmse(b).total_cmp(&rel_rmse(a)));
        let exact = comparison.errors.len().saturating_sub(changed.len());

        let headings =
            &[">rel. RMSE", ">largest error", ">cosine", ">weighted"][..3 + usize::from(comparison.is_weighted)];
        let mut text = self.tensor_table(headings, changed, |entry| {
            let Some(error) = self.error(entry) else { return Vec::new() };
            let cells = [
                relative_error(error.rel_rmse),
                format!("{:.3e}", error.max_abs_error),
                format!("{:.6}", error.cosine),
            ];
            cells.into_iter().chain(error.weighted_rel_rmse.map(relative_error)).collect()
        });
        let _ = writeln!(
            text,
            "\nOverall relative RMSE {}; {} exact.",
            relative_error(comparison.overall_rel_rmse),
            plural(exact, "tensor")
        );
        text + &list("Differences", &self.differences())
    }

    pub fn problems_text(&self) -> String {
        list("Not checked", self.found.unchecked.as_slice()) + &list("Problems", &self.found.problems)
    }

    pub fn json(&self) -> String {
        super::json(self.value())
    }

    fn value(&self) -> serde_json::Value {
        let tensor = |entry: &Entry| {
            let mut value = json!({
                "name": values::unicode(&entry.name),
                "type": entry.type_name,
                "type_id": entry.type_id,
                "shape": entry.shape,
                "offset": entry.offset,
                "bytes": entry.bytes,
            });
            if let Some(stats) = self.found.stats.get(entry.name.as_slice()) {
                value["stats"] = json!(stats);
            }
            if let Some(error) = self.error(entry) {
                value["rel_rmse"] = error.rel_rmse.into();
                value["max_abs_error"] = error.max_abs_error.into();
                value["cosine"] = error.cosine.into();
                if let Some(weighted) = error.weighted_rel_rmse {
                    value["weighted_rel_rmse"] = weighted.into();
                }
            }
            value
        };
        let mut report = json!(self.found.summary);
        report["metadata"] =
            self.found.keys.iter().map(|(key, value)| (values::unicode(key), values::json(value))).collect();
        report["tensors"] = self.found.entries.iter().map(tensor).collect();
        if let Some(block) = &self.found.block {
            report["block"] = json!(block);
        }
        if let Some(comparison) = &self.found.comparison {
            report["rel_rmse"] = comparison.overall_rel_rmse.into();
            report["differences"] = json!(self.differences());
        }
        if let Some(divergence) = &self.found.divergence {
            report["divergence"] = json!(divergence);
        }
        if let Some(found) = &self.found.fit {
            report["memory"] = fit::json(found);
        }
        report["problems"] = json!(self.found.problems);
        report["not_checked"] = json!(self.found.unchecked.as_slice());
        report
    }
}

fn aligned(facts: &[(&str, String)]) -> String {
    let width = facts.iter().map(|(name, _)| name.len() + 1).max().unwrap_or(0);
    facts.iter().map(|(name, value)| format!("{:width$} {value}\n", format!("{name}:"))).collect()
}

fn list(heading: &str, lines: &[String]) -> String {
    match lines {
        [] => String::new(),
        _ => format!("\n{heading}:\n{}", lines.iter().map(|line| format!("  {line}\n")).collect::<String>()),
    }
}

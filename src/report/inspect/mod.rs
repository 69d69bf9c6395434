//! What `qtool inspect` found.

pub mod values;

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::json;

use super::table::{Table, relative_error};
use crate::inspect::against::Comparison;
use crate::inspect::stats::{Block, Stats};
use crate::inspect::summary::{Share, Summary};
use crate::model::{Entry, Value};
use crate::text::{count, plural, printable, size};

const BAR_WIDTH: u64 = 50;

pub struct InspectReport<'a> {
    pub summary: Summary,
    /// These two are what the filter left.
    pub entries: Vec<&'a Entry>,
    pub keys: Vec<(&'a [u8], &'a Value)>,
    /// By tensor name.
    pub stats: HashMap<&'a [u8], Stats>,
    pub block: Option<Block>,
    pub comparison: Option<Comparison>,
    pub problems: Vec<String>,
    pub colour: bool,
}

impl InspectReport<'_> {
    pub fn summary_text(&self) -> String {
        let summary = &self.summary;
        let unknown = |text: &Option<String>| text.clone().unwrap_or_else(|| "not given".into());
        format!(
            "Name:         {}\nArchitecture: {}\nParameters:   {}\nSize:         {} in {}, {:.2} bits per weight\nLoads in:     {}\n\n{}\n{}",
            unknown(&summary.name),
            unknown(&summary.architecture),
            count(summary.parameters as f64),
            size(summary.file_bytes),
            plural(summary.files, "file"),
            summary.bits_per_weight,
            summary.runtimes,
            self.shares("type", &summary.by_type),
            self.shares("role", &summary.by_role),
        )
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
        self.keys.iter().for_each(|(key, value)| table.row([printable(key), values::short(value)]));
        table.render()
    }

    /// A row for each of `entries`: its name and type, then `cells`.
    fn tensor_table<'e>(
        &self,
        headings: &[&str],
        entries: impl IntoIterator<Item = &'e &'e Entry>,
        cells: impl Fn(&Entry) -> Vec<String>,
    ) -> String {
        let mut table = Table::new(&[&["tensor", "type"], headings].concat(), self.colour);
        for entry in entries {
            table.row([printable(&entry.name), entry.type_name()].into_iter().chain(cells(entry)));
        }
        table.render()
    }

    pub fn tensors_text(&self) -> String {
        self.tensor_table(&[">shape", ">offset", ">size"], &self.entries, |entry| {
            let shape: Vec<_> = entry.shape.iter().map(u64::to_string).collect();
            vec![shape.join(" x "), entry.offset.to_string(), size(entry.bytes)]
        })
    }

    pub fn stats_text(&self) -> String {
        let headings = [">min", ">max", ">mean", ">RMS", ">outliers", ">zeros", ">not finite"];
        self.tensor_table(&headings, &self.entries, |entry| match self.stats.get(entry.name.as_slice()) {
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
        for stats in self.stats.values() {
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
        let Some(block) = &self.block else { return String::new() };
        let mut text = format!("Block {}: row {}, from column {}\n\nBytes\n", block.index, block.row, block.column);
        for (line, bytes) in block.bytes.chunks(16).enumerate() {
            let _ = writeln!(
                text,
                "  {:>3}:{}",
                16 * line,
                bytes.iter().map(|byte| format!(" {byte:02x}")).collect::<String>()
            );
        }
        if !block.scales.is_empty() {
            let _ = writeln!(
                text,
                "\nScales\n      {}",
                block.scales.iter().map(|scale| format!(" {scale:>13.6e}")).collect::<String>()
            );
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
        let Some(comparison) = &self.comparison else { return String::new() };
        let error = |entry: &Entry| comparison.errors.get(&entry.name).copied();
        let rel_rmse = |entry: &Entry| error(entry).map_or(0.0, |error| error.rel_rmse);
        let mut changed: Vec<_> = self.entries.iter().filter(|entry| rel_rmse(entry) > 0.0).collect();
        changed.sort_by(|a, b| rel_rmse(b).total_cmp(&rel_rmse(a)));
        let exact = comparison.errors.len().saturating_sub(changed.len());

        let mut text = self.tensor_table(&[">rel. RMSE", ">largest error", ">cosine"], changed, |entry| {
            let cells = error(entry).map(|error| {
                vec![
                    relative_error(error.rel_rmse),
                    format!("{:.3e}", error.max_abs_error),
                    format!("{:.6}", error.cosine),
                ]
            });
            cells.unwrap_or_default()
        });
        let _ = writeln!(
            text,
            "\nOverall relative RMSE {}; {} exact.",
            relative_error(comparison.overall_rel_rmse),
            plural(exact, "tensor")
        );
        text + &list("Differences", &[&comparison.tensor_differences[..], &comparison.metadata_differences].concat())
    }

    pub fn problems_text(&self) -> String {
        list("Problems", &self.problems)
    }

    pub fn json(&self) -> String {
        let tensor = |entry: &&Entry| {
            let mut value = json!({
                "name": values::unicode(&entry.name),
                "type": entry.type_name(),
                "type_id": entry.type_id,
                "shape": entry.shape,
                "offset": entry.offset,
                "bytes": entry.bytes,
            });
            if let Some(stats) = self.stats.get(entry.name.as_slice()) {
                value["stats"] = json!(stats);
            }
            if let Some(error) = self.comparison.as_ref().and_then(|comparison| comparison.errors.get(&entry.name)) {
                value["rel_rmse"] = error.rel_rmse.into();
                value["max_abs_error"] = error.max_abs_error.into();
                value["cosine"] = error.cosine.into();
            }
            value
        };
        let mut report = json!(self.summary);
        report["metadata"] = self.keys.iter().map(|(key, value)| (values::unicode(key), values::json(value))).collect();
        report["tensors"] = self.entries.iter().map(tensor).collect();
        if let Some(block) = &self.block {
            report["block"] = json!(block);
        }
        if let Some(comparison) = &self.comparison {
            report["rel_rmse"] = comparison.overall_rel_rmse.into();
            report["differences"] =
                json!([&comparison.tensor_differences[..], &comparison.metadata_differences].concat());
        }
        report["problems"] = json!(self.problems);
        super::json(report)
    }
}

fn list(heading: &str, lines: &[String]) -> String {
    match lines {
        [] => String::new(),
        _ => format!("\n{heading}:\n{}", lines.iter().map(|line| format!("  {line}\n")).collect::<String>()),
    }
}

//! One run of `qtool bench`, or several side by side, in each of the forms that it can take.

mod chart;
mod figures;
mod html;
mod sheet;

use std::fmt::Write;

use serde_json::json;
use sheet::Sheet;

use super::table::Table;
use super::{markdown, spreadsheet};
use crate::bench::gate::GateResult;
use crate::bench::{Key, Labelled, Rejected, Run};
use crate::error::Result;
use crate::text::{plural, printable};

pub struct BenchReport<'a> {
    /// At least one. The others are compared with the first.
    pub runs: &'a [Labelled],
}

impl BenchReport<'_> {
    pub fn text(&self, colour: bool) -> String {
        let mut text = String::new();
        for (name, value) in self.facts() {
            let _ = writeln!(text, "{:<9}{value}", format!("{name}: "));
        }
        for sheet in Sheet::for_each_op(self.runs) {
            let mut table = Table::new(&sheet.headings, colour);
            sheet.rows.iter().for_each(|row| table.row(row));
            let _ = write!(text, "\n{}\n{}", sheet.title, table.render());
        }
        text
    }

    /// `checks` is what the gate and the verification found, as they print it.
    pub fn markdown(&self, checks: &str) -> String {
        let mut text = format!("# {}\n\n", markdown::escape(&self.title()));
        for (name, value) in self.facts() {
            let _ = writeln!(text, "- **{}:** {}", markdown::escape(&name), markdown::escape(&value));
        }
        // Indented, it is a block of plain text, which nothing in it can end.
        text.extend(checks.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("      {line}\n") }));
        for sheet in Sheet::for_each_op(self.runs) {
            let _ = writeln!(text, "\n## {}\n", markdown::escape(&sheet.title));
            text += &markdown::table(&sheet.headings, &sheet.rows);
        }
        text
    }

    /// A line for each result of each run, with the columns of the JSON.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut objects = Vec::new();
        for Labelled { label, run } in self.runs {
            for mut object in run.results.iter().map(|result| json!(result)) {
                object["adapter"] = run.adapter.name.clone().into();
                if self.runs.len() > 1 {
                    object["run"] = label.clone().into();
                }
                objects.push(object);
            }
        }
        spreadsheet::csv(objects)
    }

    pub fn comparison_json(&self) -> String {
        let run = |Labelled { label, run }: &Labelled| {
            let mut value = json!(run);
            value["label"] = label.clone().into();
            value
        };
        super::json(json!({ "runs": self.runs.iter().map(run).collect::<Vec<_>>() }))
    }

    fn title(&self) -> String {
        match self.runs {
            [only] => format!("Quantized kernels on {}", printable(only.run.adapter.name.as_bytes())),
            runs => format!("Quantized kernels: {} side by side", plural(runs.len(), "run")),
        }
    }

    /// Where and how the figures were measured, fit to print.
    fn facts(&self) -> Vec<(String, String)> {
        let ceiling =
            |run: &Run| run.ceiling_gb_s.map(|ceiling| format!("{} GB/s by plain reads", sheet::figure(ceiling)));
        let facts = match self.runs {
            [Labelled { run, .. }] => {
                let launch =
                    run.launch_us.map(|launch| format!("; an empty dispatch takes {} µs", sheet::figure(launch)));
                let bound = run.model.as_ref().map(|model| {
                    let speed = sheet::figure(model.tokens_per_second);
                    format!(
                        "{}: at most {speed} tokens/s, counting only its matrices ({} µs)",
                        model.name,
                        sheet::figure(model.us_per_token)
                    )
                });
                let facts = [
                    (if run.is_cpu() { "CPU" } else { "Adapter" }, Some(run.adapter.describe())),
                    ("Host", Some(format!("{}, {}, qtool {}", run.cpu, run.os, run.qtool_version))),
                    ("Timing", Some(format!("{}, median{}", run.timing, launch.unwrap_or_default()))),
                    ("Ceiling", ceiling(run)),
                    ("Model", bound),
                ];
                facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
            }
            runs => {
                let describe = |Labelled { label, run }: &Labelled| {
                    let parts = [
                        Some(run.adapter.describe()),
                        Some(format!("qtool {}", run.qtool_version)),
                        Some(run.timing.clone()),
                        ceiling(run),
                    ];
                    (label.clone(), parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
                };
                runs.iter().map(describe).collect::<Vec<_>>()
            }
        };
        facts.into_iter().map(|(name, value)| (printable(name.as_bytes()), printable(value.as_bytes()))).collect()
    }
}

/// The saved run, with what the checks found.
pub fn run_json(run: &Run, rejected: &[Rejected], gate: Option<&GateResult>) -> String {
    let mut value = json!(run);
    value["rejected"] =
        rejected.iter().map(|rejected| json!({ "case": rejected.key, "failure": rejected.failure })).collect();
    if let Some(gate) = gate {
        value["gate"] = json!(gate);
    }
    super::json(value)
}

pub fn rejected_text(rejected: &[Rejected]) -> String {
    let explain = |Rejected { key, op, failure }: &Rejected| {
        format!("\nWRONG, so not timed: {key}\n{}", super::verify::explain(*op, failure))
    };
    rejected.iter().map(explain).collect()
}

pub fn gate_text(gate: &GateResult) -> String {
    let list = |heading: &str, keys: &[Key]| match keys {
        [] => String::new(),
        _ => format!("\n{heading}:\n{}", keys.iter().map(|key| format!("  {key}\n")).collect::<String>()),
    };
    let mut text =
        list("In the baseline, but missing from this run", &gate.missing) + &list("Not in the baseline", &gate.new);
    let (cases, limit) = (plural(gate.compared, "case"), gate.max_regression_percent);
    if gate.passed {
        return text + &format!("\nGate passed: none of {cases} is slower by more than {limit}% and its noise.\n");
    }
    let _ = writeln!(text, "\nGate FAILED: {} of {cases} slower by more than {limit}%:", gate.regressions.len());
    for change in &gate.regressions {
        let [before, now] = [change.baseline_us, change.median_us].map(sheet::figure);
        let _ = writeln!(
            text,
            "  {}: {before} to {now} µs, +{:.1}% (noise {:.1}%)",
            change.key, change.slower_percent, change.noise_percent
        );
    }
    text
}

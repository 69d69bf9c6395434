//! One run of `qtool bench`, or several side by side, in each of the forms that it can take.

mod checks;
mod contender;
mod facts;
mod figures;
mod glance;
mod html;
mod junit;
mod overview;
mod sheet;
mod speeds;
mod summary;
mod trust;

use std::fmt::Write;

pub use checks::Checks;
use serde_json::json;
use sheet::Sheet;

use super::table::Table;
use super::{markdown, spreadsheet};
use crate::base::text::plural;
use crate::bench::{Key, Measurement, Run};
use crate::error::Result;
use crate::gpu::tuning::SavedTuning;
use crate::output::sealed;

pub struct BenchReport<'a> {
    /// At least one. The others are compared with the first.
    pub runs: &'a [Run],
    pub checks: Checks<'a>,
}

impl BenchReport<'_> {
    /// The answers come last, where a terminal leaves them in view.
    pub fn text(&self, colour: bool) -> String {
        let table = |sheet: Sheet| {
            let mut table = Table::new(&sheet.headings, colour);
            sheet.rows.iter().for_each(|row| table.row(row));
            format!("\n{}\n{}", sheet.title, table.render())
        };
        let paragraph =
            |lines: Vec<String>| if lines.is_empty() { String::new() } else { format!("\n{}\n", lines.join("\n")) };
        let mut text = String::new();
        for (name, value) in facts::facts(self.runs) {
            let _ = writeln!(text, "{:<9}{value}", format!("{name}: "));
        }
        text.extend(
            Sheet::for_each_op(self.runs)
                .into_iter()
                .chain(speeds::sheets(self.runs))
                .chain(self.checks.sheets())
                .map(table),
        );
        text += &paragraph(summary::for_each_op(self.runs));
        text.extend(glance::sheets(self.runs).into_iter().map(table));
        text + &paragraph(self.sentences()) + &self.checks.text()
    }

    pub fn markdown(&self) -> String {
        let table = |sheet: Sheet| {
            format!("\n## {}\n\n{}", markdown::escape(&sheet.title), markdown::table(&sheet.headings, &sheet.rows))
        };
        let mut text = match self.checks.headline() {
            Some(verdict) => format!("# {verdict}\n{}\n## ", String::from_iter(self.checks.sheets().map(table))),
            None => "# ".into(),
        };
        text += &format!("{}\n", markdown::escape(&facts::title(self.runs)));
        text.extend(glance::sheets(self.runs).into_iter().map(table));
        let lines = self.sentences().into_iter().chain(summary::for_each_op(self.runs));
        text.extend(lines.map(|line| format!("\n{}\n", markdown::escape(&line))));
        text += "\n";
        for (name, value) in facts::facts(self.runs) {
            let _ = writeln!(text, "- **{}:** {}", markdown::escape(&name), markdown::escape(&value));
        }
        // Indented, it is a block of plain text, which nothing in it can end.
        text.extend(
            self.checks
                .text()
                .lines()
                .map(|line| if line.is_empty() { "\n".into() } else { format!("      {line}\n") }),
        );
        text.extend(speeds::sheets(self.runs).into_iter().chain(Sheet::for_each_op(self.runs)).map(table));
        sealed(&text)
    }

    fn sentences(&self) -> Vec<String> {
        let findings = trust::findings(self.runs, 0).into_iter().map(|finding| finding.text);
        summary::conclusions(self.runs).into_iter().chain(findings).collect()
    }

    /// A line for each result of each run, with the columns of the JSON; and one for each case that has none, and for each caveat.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut objects = Vec::new();
        for (index, run) in self.runs.iter().enumerate() {
            let run = &run.flattened();
            let mut lines = Vec::from_iter(
                run.results.iter().map(|result| (json!(result), self.checks.verdict(index, result).to_owned())),
            );
            let wrong = run
                .rejected
                .iter()
                .map(|case| (untimed(Some(&case.key)), format!("wrong: {}", case.failure.reasons.join("; "))));
            let gone = self.checks.gate_of(index).into_iter().flat_map(|gate| &gate.gone);
            lines.extend(wrong.chain(gone.map(|key| (untimed(Some(key)), "gone".into()))));
            let unfinished = run.unfinished.iter().map(|cause| format!("not finished: {cause}"));
            lines.extend(run.caveats.iter().cloned().chain(unfinished).map(|remark| (untimed(None), remark)));

            for (mut object, verdict) in lines {
                object["control"] = object["control"]["median_us"].take();
                object["adapter"] = run.adapter.name.clone().into();
                if self.runs.len() > 1 {
                    object["run"] = run.label.clone().into();
                }
                object["verdict"] = verdict.into();
                objects.push(object);
            }
        }
        spreadsheet::csv(objects)
    }

    pub fn comparison_json(&self) -> String {
        let mut runs: Vec<_> = self.runs.iter().map(|run| json!(run)).collect();
        runs[1..].iter_mut().zip(self.checks.gates).for_each(|(run, gate)| run["gate"] = json!(gate));
        super::json(json!({ "runs": runs }))
    }
}

/// A result's columns, empty but for those of its key.
fn untimed(key: Option<&Key>) -> serde_json::Value {
    let (mut object, key) = (json!(Measurement::default()), json!(key));
    for (name, value) in object.as_object_mut().into_iter().flatten() {
        *value = key[name].clone();
    }
    object
}

/// The saved run, with what the checks found.
pub fn run_json(run: &Run, checks: &Checks<'_>) -> String {
    let mut value = json!(run);
    if let Some(gate) = checks.gates.first() {
        value["gate"] = json!(gate);
    }
    super::json(value)
}

/// What a search gained.
pub fn tuning_text(saved: &SavedTuning) -> String {
    let better: Vec<_> = saved.entries.iter().filter(|entry| !entry.settings.is_empty()).collect();
    let most = better.iter().map(|entry| entry.speedup).reduce(f64::max);
    let most = most.map(|speedup| format!(", by up to {:.0}%", 100.0 * (speedup - 1.0))).unwrap_or_default();
    format!(
        "\nTuning made {} of {} faster{most}. Give the file to --tuning.\n",
        better.len(),
        plural(saved.entries.len(), "case")
    )
}

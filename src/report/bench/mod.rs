//! One run of `qtool bench`, or several side by side, in each of the forms that it can take.

mod checks;
mod figures;
mod html;
mod junit;
mod sheet;
mod speeds;
mod summary;

use std::fmt::Write;

pub use checks::Checks;
use serde_json::json;
use sheet::Sheet;

use super::table::Table;
use super::{markdown, spreadsheet};
use crate::base::text::{distinct, plural, printable, size};
use crate::bench::{Key, Labelled, Measurement, Run};
use crate::error::Result;
use crate::gpu::tuning::SavedTuning;
use crate::output::sealed;

pub struct BenchReport<'a> {
    /// At least one. The others are compared with the first.
    pub runs: &'a [Labelled],
    pub checks: Checks<'a>,
}

impl BenchReport<'_> {
    pub fn text(&self, colour: bool) -> String {
        let mut text = String::new();
        for (name, value) in self.facts() {
            let _ = writeln!(text, "{:<9}{value}", format!("{name}: "));
        }
        for sheet in
            Sheet::for_each_op(self.runs).into_iter().chain(speeds::sheets(self.runs)).chain(self.checks.sheets())
        {
            let mut table = Table::new(&sheet.headings, colour);
            sheet.rows.iter().for_each(|row| table.row(row));
            let _ = write!(text, "\n{}\n{}", sheet.title, table.render());
        }
        let summary: String = summary::lines(self.runs).iter().map(|line| format!("{line}\n")).collect();
        text + if summary.is_empty() { "" } else { "\n" } + &summary + &self.checks.text()
    }

    pub fn markdown(&self) -> String {
        let table = |sheet: Sheet| {
            format!("\n## {}\n\n{}", markdown::escape(&sheet.title), markdown::table(&sheet.headings, &sheet.rows))
        };
        let mut text = match self.checks.headline() {
            Some(verdict) => format!("# {verdict}\n{}\n## ", String::from_iter(self.checks.sheets().map(table))),
            None => "# ".into(),
        };
        text += &format!("{}\n\n", markdown::escape(&self.title()));
        text.extend(summary::lines(self.runs).iter().map(|line| markdown::escape(line) + "\n\n"));
        for (name, value) in self.facts() {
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

    /// A line for each result of each run, with the columns of the JSON; and one for each case that has none, and for each caveat.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut objects = Vec::new();
        for (index, Labelled { label, run }) in self.runs.iter().enumerate() {
            let run = &run.flattened();
            let mut lines = Vec::from_iter(
                run.results.iter().map(|result| (json!(result), self.checks.verdict(index, &result.key).to_owned())),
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
                    object["run"] = label.clone().into();
                }
                object["verdict"] = verdict.into();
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
        let mut runs: Vec<_> = self.runs.iter().map(run).collect();
        runs[1..].iter_mut().zip(self.checks.gates).for_each(|(run, gate)| run["gate"] = json!(gate));
        super::json(json!({ "runs": runs }))
    }

    fn title(&self) -> String {
        match self.runs {
            [only] if only.run.adapter.name.is_empty() => "Quantized kernels".into(),
            [only] => format!("Quantized kernels on {}", printable(only.run.adapter.name.as_bytes())),
            runs => format!("Quantized kernels: {} side by side", plural(runs.len(), "run")),
        }
    }

    /// Where and how the figures were measured, fit to print.
    fn facts(&self) -> Vec<(String, String)> {
        let ceiling =
            |run: &Run| run.ceiling_gb_s.map(|ceiling| format!("{} GB/s by plain reads", sheet::figure(ceiling)));
        let facts = match self.runs {
            [only] if only.run.adapter.name.is_empty() && only.run.results.is_empty() => Vec::new(),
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
                    (if run.is_cpu() { "CPU" } else { "Adapter" }, Some(adapter(run))),
                    ("Date", run.date.clone()),
                    ("Host", Some(format!("{}, {}, qtool {}", run.cpu, run.os, run.qtool_version))),
                    ("Timing", Some(format!("{}, median{}", run.timing, launch.unwrap_or_default()))),
                    ("Checks", runtime_checks(run)),
                    ("Ceiling", ceiling(run)),
                    ("Model", bound),
                ];
                let elsewhere = run.results.iter().filter_map(|result| {
                    Some((result.key.kernel.clone(), format!("{}; {}", result.device.as_ref()?, result.clock)))
                });
                facts
                    .into_iter()
                    .filter_map(|(name, value)| Some((name.to_owned(), value?)))
                    .chain(distinct(elsewhere))
                    .collect()
            }
            runs => {
                let describe = |Labelled { label, run }: &Labelled| {
                    let parts = [
                        Some(adapter(run)),
                        run.date.clone(),
                        Some(format!("qtool {}", run.qtool_version)),
                        Some(run.timing.clone()),
                        ceiling(run),
                        runtime_checks(run),
                    ];
                    (label.clone(), parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
                };
                runs.iter().map(describe).collect::<Vec<_>>()
            }
        };
        facts.into_iter().map(|(name, value)| (printable(name.as_bytes()), printable(value.as_bytes()))).collect()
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

fn adapter(run: &Run) -> String {
    run.adapter.describe() + &run.adapter.memory_bytes.map(|bytes| format!(", {}", size(bytes))).unwrap_or_default()
}

/// Which kernels ran with wgpu's checks on.
fn runtime_checks(run: &Run) -> Option<String> {
    let names = |paid: bool| {
        distinct(
            run.results.iter().filter(|result| result.runtime_checks == paid).map(|result| result.key.kernel.as_str()),
        )
        .join(", ")
    };
    match (names(true), names(false)) {
        _ if run.is_cpu() => None,
        (on, _) if on.is_empty() => Some("no kernel paid for wgpu's bounds checks and loop counters".into()),
        (on, off) if off.is_empty() => Some(format!("{on} paid for wgpu's bounds checks and loop counters")),
        (on, off) => Some(format!("{on} paid for wgpu's bounds checks and loop counters, and {off} did not")),
    }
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

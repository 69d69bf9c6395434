//! What the verification and the gate found.

use super::sheet::{Sheet, figure};
use crate::base::text::{plural, printable};
use crate::bench::gate::{Change, GateResult, Outcome};
use crate::bench::{Key, Measurement, Rejected, Run};
use crate::ops::Op;
use crate::report::verify::explain;

pub struct Checks<'a> {
    pub runs: &'a [Run],
    /// One for each of the last runs, which were held to a baseline.
    pub gates: &'a [GateResult],
}

impl Checks<'_> {
    pub fn passed(&self) -> bool {
        let is_sound = |run: &Run| run.rejected.is_empty() && run.unfinished.is_none();
        self.runs.iter().all(is_sound) && self.gates.iter().all(|gate| gate.passed)
    }

    /// In one line. None for sound runs with no gate, which are reports and not checks.
    pub fn headline(&self) -> Option<String> {
        let count = |of: fn(&GateResult) -> usize| self.gates.iter().map(of).sum::<usize>();
        let (cases, limit) =
            (plural(count(|gate| gate.compared), "case"), self.gates.first().map(|gate| gate.max_regression_percent));
        let wrong = match limit {
            Some(_) => count(|gate| gate.wrong),
            None => self.runs.iter().map(|it| it.rejected.len()).sum(),
        };
        let (slower, gone, noisy) =
            (count(|gate| gate.regressions.len()), count(|gate| gate.gone.len()), count(|gate| gate.too_noisy.len()));
        let faults = [
            (slower, format!("{slower} of {cases} slower by more than {}%", limit.unwrap_or_default())),
            (wrong, format!("{} with wrong results", plural(wrong, "case"))),
            (gone, format!("{} gone", plural(gone, "case"))),
        ];
        let faults = Vec::from_iter(faults.into_iter().filter(|(count, _)| *count > 0).map(|(_, fault)| fault));
        if self.runs.iter().any(|it| it.unfinished.is_some()) {
            Some("NOT FINISHED".into())
        } else if !faults.is_empty() {
            Some(format!("FAILED: {}", faults.join(", ")))
        } else if noisy > 0 {
            Some(format!("UNDECIDED: {noisy} of {cases} too noisy to tell"))
        } else if self.gates.iter().any(|gate| !gate.passed) {
            Some("UNDECIDED: no case could be compared".into())
        } else {
            let others =
                Some(count(|gate| gate.new.len())).filter(|&new| new > 0).map(|new| format!(" ({new} not compared)"));
            limit.map(|limit| {
                format!("Passed: none of {cases} is slower by more than {limit}%{}", others.unwrap_or_default())
            })
        }
    }

    /// For each gate, every case's old and new time, the worst first.
    pub fn sheets(&self) -> impl Iterator<Item = Sheet> {
        let sheet = |(index, run): (usize, &Run)| {
            let (gate, run) = (self.gate_of(index)?, run.flattened());
            let mut changes = Vec::from_iter(&gate.changes);
            changes.sort_by(|a, b| b.slower_percent.total_cmp(&a.slower_percent));
            let compared = |it: &Change| {
                let change = format!("{:+.1}% ± {:.1}%", it.slower_percent, it.noise_percent);
                vec![it.key.to_string(), figure(it.baseline_us), figure(it.median_us), change, word(it.outcome).into()]
            };
            let alone = |key: &Key, verdict: &str| {
                let time = run.find(key).map(|result| figure(result.median_us)).unwrap_or_default();
                vec![key.to_string(), String::new(), time, String::new(), verdict.into()]
            };
            let mut rows = Vec::from_iter(run.rejected.iter().map(|case| alone(&case.key, "wrong")));
            rows.extend(gate.gone.iter().map(|key| alone(key, "gone")));
            rows.extend(changes.into_iter().map(compared));
            rows.extend(gate.new.iter().filter(|key| run.find(key).is_some()).map(|key| alone(key, "not compared")));
            let headings = ["Case", ">Old, µs", ">New, µs", ">Change in time", "Verdict"].map(String::from).into();
            (!rows.is_empty()).then(|| Sheet { title: "Old against new".into(), headings, rows })
        };
        self.runs.iter().enumerate().filter_map(sheet)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for run in self.runs {
            let whose =
                if self.runs.len() > 1 { format!(" in {}", printable(run.label.as_bytes())) } else { String::new() };
            for Rejected { key, failure } in &run.rejected {
                // The op only chooses the words for the worst result, which a saved run does not have.
                let op = Op::by_name(&key.op).unwrap_or(Op::Matvec);
                text += &format!("\nWRONG{whose}, so not timed: {key}\n{}", explain(op, failure));
            }
            text += &list(&format!("Caveats{whose}"), &run.caveats, |caveat| printable(caveat.as_bytes()));
            if let Some(cause) = &run.unfinished {
                text += &format!("\nThe run is NOT FINISHED{whose}: {}\n", printable(cause.as_bytes()));
            }
        }
        text + &String::from_iter(self.gates.iter().map(gate_text))
    }

    /// What the CSV says of a result of the `index`th run. Where there is no gate, that is only whether it is noisy.
    pub fn verdict(&self, index: usize, result: &Measurement) -> &'static str {
        let Some(gate) = self.gate_of(index) else { return if result.is_noisy() { "noisy" } else { "" } };
        gate.changes.iter().find(|change| change.key == result.key).map_or("not judged", |change| word(change.outcome))
    }

    pub fn gate_of(&self, index: usize) -> Option<&GateResult> {
        self.gates.get((index + self.gates.len()).checked_sub(self.runs.len())?)
    }
}

fn word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "passed",
        Outcome::Slower => "slower",
        Outcome::TooNoisy => "too noisy",
    }
}

fn list<T>(heading: &str, items: &[T], line: impl Fn(&T) -> String) -> String {
    let lines: String = items.iter().map(|item| format!("  {}\n", line(item))).collect();
    if items.is_empty() { lines } else { format!("\n{heading}:\n{lines}") }
}

fn gate_text(gate: &GateResult) -> String {
    let unselected = Vec::from_iter(gate.missing.iter().filter(|key| !gate.gone.contains(key)));
    let (cases, limit) = (plural(gate.compared, "case"), gate.max_regression_percent);
    let parts = [
        list("In the baseline, but missing from this run", &unselected, ToString::to_string),
        list(
            &format!("Gate FAILED: {} of the baseline gone from this run", plural(gate.gone.len(), "case")),
            &gate.gone,
            ToString::to_string,
        ),
        list("Not compared, for want of an old time", &gate.new, ToString::to_string),
        list(
            &format!("TOO NOISY to tell whether {} of {cases} are within {limit}%", gate.too_noisy.len()),
            &gate.too_noisy,
            describe,
        ),
        list(
            &format!("Gate FAILED: {} of {cases} slower by more than {limit}%", gate.regressions.len()),
            &gate.regressions,
            describe,
        ),
        if gate.wrong > 0 {
            format!("\nGate FAILED: {} gave wrong results.\n", plural(gate.wrong, "case"))
        } else {
            String::new()
        },
        if gate.passed {
            format!("\nGate passed: none of {cases} is slower by more than {limit}%.\n")
        } else {
            String::new()
        },
    ];
    parts.concat()
}

pub(super) fn describe(change: &Change) -> String {
    let [before, now] = [change.baseline_us, change.median_us].map(figure);
    let machine = change
        .machine_slower_percent
        .map(|percent| format!("; fixed work beside it {percent:+.1}%"))
        .unwrap_or_default();
    format!(
        "{}: {before} to {now} µs, {:+.1}% ± {:.1}%{machine}",
        change.key, change.slower_percent, change.noise_percent
    )
}

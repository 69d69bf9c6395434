//! What the verification and the gate found.

use super::sheet::figure;
use crate::base::text::{plural, printable};
use crate::bench::gate::{Change, GateResult};
use crate::bench::{Key, Labelled, Rejected};
use crate::ops::Op;
use crate::report::verify::explain;

pub struct Checks<'a> {
    pub runs: &'a [Labelled],
    /// One for each of the last runs, which were held to a baseline.
    pub gates: &'a [GateResult],
}

impl Checks<'_> {
    pub fn passed(&self) -> bool {
        let is_sound = |Labelled { run, .. }: &Labelled| run.rejected.is_empty() && run.unfinished.is_none();
        self.runs.iter().all(is_sound) && self.gates.iter().all(|gate| gate.passed)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for Labelled { label, run } in self.runs {
            let whose =
                if self.runs.len() > 1 { format!(" in {}", printable(label.as_bytes())) } else { String::new() };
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

    /// What the CSV says of a result of the `index`th run. It is empty where there is no gate.
    pub fn verdict(&self, index: usize, key: &Key) -> &'static str {
        let Some(gate) = self.gate_of(index) else { return "" };
        let has = |changes: &[Change]| changes.iter().any(|change| change.key == *key);
        if has(&gate.regressions) {
            "slower"
        } else if has(&gate.too_noisy) {
            "too noisy"
        } else if gate.judged.contains(key) {
            "passed"
        } else {
            "not judged"
        }
    }

    pub fn gate_of(&self, index: usize) -> Option<&GateResult> {
        self.gates.get((index + self.gates.len()).checked_sub(self.runs.len())?)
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
        list("Not in the baseline", &gate.new, ToString::to_string),
        list(
            &format!("TOO NOISY to tell whether {} of {cases} are within {limit}%", gate.too_noisy.len()),
            &gate.too_noisy,
            change,
        ),
        list(
            &format!("Gate FAILED: {} of {cases} slower by more than {limit}%", gate.regressions.len()),
            &gate.regressions,
            change,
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

fn change(change: &Change) -> String {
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

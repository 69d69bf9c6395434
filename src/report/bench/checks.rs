//! What the verification and the gate found.

use super::sheet::figure;
use crate::base::text::plural;
use crate::bench::Rejected;
use crate::bench::gate::{Change, GateResult};
use crate::report::verify::explain;

#[derive(Default)]
pub struct Checks<'a> {
    pub rejected: &'a [Rejected],
    /// One for each run that was held to a baseline.
    pub gates: &'a [GateResult],
}

impl Checks<'_> {
    pub fn passed(&self) -> bool {
        self.rejected.is_empty() && self.gates.iter().all(|gate| gate.passed)
    }

    pub fn text(&self) -> String {
        let wrong = |Rejected { key, op, failure }: &Rejected| {
            format!("\nWRONG, so not timed: {key}\n{}", explain(*op, failure))
        };
        self.rejected.iter().map(wrong).chain(self.gates.iter().map(gate_text)).collect()
    }
}

fn gate_text(gate: &GateResult) -> String {
    fn list<T>(heading: &str, items: &[T], line: impl Fn(&T) -> String) -> String {
        let lines: String = items.iter().map(|item| format!("  {}\n", line(item))).collect();
        if items.is_empty() { lines } else { format!("\n{heading}:\n{lines}") }
    }
    let (cases, limit) = (plural(gate.compared, "case"), gate.max_regression_percent);
    let parts = [
        list("In the baseline, but missing from this run", &gate.missing, ToString::to_string),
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

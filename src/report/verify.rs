//! The results of `qtool verify`, for people, scripts and CI systems.

use std::fmt::Write;

use comfy_table::{Cell, Color};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::json;

use super::table::Table;
use crate::error::Result;
use crate::gpu::Op;
use crate::gpu::adapter::AdapterInfo;
use crate::text::plural;
use crate::verify::{CaseResult, Failure};

/// One bug fails many cases; the rest of the failures are in the JSON and JUnit reports.
const MOST_FAILURES_SHOWN: usize = 5;

pub struct VerifyReport<'a> {
    pub adapter: &'a AdapterInfo,
    pub kernel: &'a str,
    pub seed: u64,
    pub results: &'a [CaseResult],
    /// The cases whose shapes the kernel does not support.
    pub left_out: &'a [String],
    /// The command that runs one case again.
    pub repeat_command: &'a dyn Fn(&CaseResult) -> String,
}

impl VerifyReport<'_> {
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    fn failures(&self) -> impl Iterator<Item = (&CaseResult, &Failure)> {
        self.results.iter().filter_map(|result| Some((result, result.verdict.failure.as_ref()?)))
    }

    pub fn text(&self, colour: bool) -> String {
        let mut text = self.table(colour);
        // Those that say most come first.
        let mut failures: Vec<_> = self.failures().collect();
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.patterns.len()));
        for (result, failure) in failures.iter().take(MOST_FAILURES_SHOWN) {
            let _ = write!(
                text,
                "\nFAILED {}, case {}\n{}",
                result.problem.label(),
                result.name,
                self.explain(result, failure)
            );
        }
        let cases = plural(self.results.len(), "case");
        text + &match failures.len() {
            0 => format!("\nPassed: {cases}.\n"),
            failed @ ..=MOST_FAILURES_SHOWN => format!("\nFailed: {failed} of {cases}.\n"),
            failed => format!("\nFailed: {failed} of {cases}; --json and --junit have them all.\n"),
        }
    }

    fn table(&self, colour: bool) -> String {
        let kind_of = |result: &CaseResult| (result.problem.op, result.problem.activations);
        let mut kinds: Vec<_> = self.results.iter().map(kind_of).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let headings = kinds.iter().map(|(op, activations)| format!(">{}", op.label(*activations)));
        let headings: Vec<_> =
            ["format".to_owned()].into_iter().chain(headings).chain([">tolerance used".into()]).collect();

        let mut table = Table::new(&headings, colour);
        for results in self.results.chunk_by(|a, b| a.problem.format == b.problem.format) {
            let cell = |kind: &_| {
                let cases = || results.iter().filter(|result| kind_of(result) == *kind);
                match (cases().count(), cases().filter(|result| result.verdict.failure.is_some()).count()) {
                    (0, _) => Cell::new("-"),
                    (all, 0) => Cell::new(format!("{all} ok")).fg(Color::Green),
                    (all, failed) => Cell::new(format!("{failed} of {all} FAIL")).fg(Color::Red),
                }
            };
            let shares = results.iter().filter_map(|result| result.verdict.comparison.worst.map(|(_, share)| share));
            let used = match shares.fold(0.0, f64::max) {
                share @ ..10.0 => format!("{:.0}%", 100.0 * share),
                _ => "over 1000%".into(),
            };
            table.row(
                [Cell::new(results[0].problem.format)]
                    .into_iter()
                    .chain(kinds.iter().map(cell))
                    .chain([Cell::new(used)]),
            );
        }
        table.render()
    }

    fn explain(&self, result: &CaseResult, failure: &Failure) -> String {
        let repeat = (self.repeat_command)(result);
        format!(
            "  shape:   {}\n{}  repeat:  {repeat}\n",
            result.problem.describe_shape(),
            explain(result.problem.op, failure)
        )
    }

    pub fn json(&self) -> String {
        let case = |result: &CaseResult| {
            let (problem, verdict) = (&result.problem, &result.verdict);
            json!({
                "op": problem.op,
                "format": problem.format.name(),
                "activations": problem.activations,
                "case": result.name,
                "rows": problem.rows,
                "cols": problem.cols,
                "tokens": problem.tokens,
                "passed": verdict.failure.is_none(),
                "max_abs_error": verdict.comparison.max_abs_error,
                "nmse": verdict.comparison.nmse,
                "tolerance": result.tolerance,
                "failure": verdict.failure,
                "repeat": verdict.failure.as_ref().map(|_| (self.repeat_command)(result)),
            })
        };
        super::json(json!({
            "passed": self.passed(),
            "adapter": self.adapter,
            "kernel": self.kernel,
            "seed": self.seed,
            "left_out": self.left_out,
            "cases": self.results.iter().map(case).collect::<Vec<_>>(),
        }))
    }

    pub fn junit(&self) -> Result<String> {
        let mut report = Report::new("qtool verify");
        for results in self.results.chunk_by(|a, b| a.problem.label() == b.problem.label()) {
            let label = results[0].problem.label();
            let mut suite = TestSuite::new(&label);
            suite.add_properties([("adapter", self.adapter.describe().as_str()), ("kernel", self.kernel)]);
            for result in results {
                let status = result.verdict.failure.as_ref().map_or_else(TestCaseStatus::success, |failure| {
                    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status.set_message(failure.reasons.join("; ")).set_description(self.explain(result, failure));
                    status
                });
                let mut case = TestCase::new(&result.name, status);
                case.set_classname(label.replace(' ', ".")).set_time(result.elapsed);
                suite.add_test_case(case);
            }
            report.add_test_suite(suite);
        }
        if !self.left_out.is_empty() {
            let mut suite = TestSuite::new("left out, in shapes that the kernel does not support");
            suite.add_test_cases(self.left_out.iter().map(|name| TestCase::new(name, TestCaseStatus::skipped())));
            report.add_test_suite(suite);
        }
        Ok(report.to_string()?)
    }
}

/// The lines that say why a kernel failed.
pub fn explain(op: Op, failure: &Failure) -> String {
    let mut text: String = failure.reasons.iter().map(|reason| format!("  fault:   {reason}\n")).collect();
    if !failure.patterns.is_empty() {
        let _ = writeln!(text, "  pattern: {}", failure.patterns.join("; "));
    }
    let Some(worst) = &failure.worst else { return text };
    let (row, token) = if op == Op::Scores { ("key", "head") } else { ("row", "token") };
    let column = worst.column.map(|column| format!(", column {column}")).unwrap_or_default();
    let token = worst.token.map(|index| format!(", {token} {index}")).unwrap_or_default();
    let got = if worst.written { format!("{:.7e}", worst.got) } else { "nothing".into() };
    let _ = writeln!(
        text,
        "  worst:   {row} {}{column}{token}: expected {:.7e} ± {:.1e}, got {got}",
        worst.row, worst.expected, worst.allowed
    );

    let scales: Vec<_> = worst.scales.iter().map(|scale| format!("{scale:.4e}")).collect();
    let whose = if op == Op::Swiglu { "the gate's row" } else { "the row" };
    let _ = writeln!(text, "  block:   {} of {whose}, with scale {}", worst.block, scales.join(" and "));
    for line in worst.bytes.chunks(24) {
        let _ = writeln!(text, "          {}", line.iter().map(|byte| format!(" {byte:02x}")).collect::<String>());
    }
    text
}

//! The results of `qtool verify`, for people, scripts and CI systems.

use std::fmt::Write;
use std::path::Path;

use comfy_table::{Cell, Color};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::json;

use super::table::Table;
use crate::base::text::{distinct, listing, plural, printable};
use crate::error::Result;
use crate::ops::{InModel, Op};
use crate::runner::{About, Runner};
use crate::verify::{CaseResult, Failure, ForwardResult, Skipped, Verification};

/// One bug fails many cases; the rest of the failures are in the JSON and JUnit reports.
const MOST_FAILURES_SHOWN: usize = 5;

pub struct VerifyReport<'a> {
    pub verification: &'a Verification,
    pub seed: u64,
    /// The command that runs one case again.
    pub repeat_command: &'a dyn Fn(&CaseResult) -> String,
}

/// Where the kernels are about to run.
pub fn adapters(runners: &[&dyn Runner]) -> String {
    let line = |runner: &&dyn Runner| {
        let conditions: String =
            runner.variations().iter().map(|(condition, _)| format!("; also {condition}")).collect();
        format!("Adapter: {}{conditions}\n", runner.about().adapter.describe())
    };
    distinct(runners.iter().map(line)).concat() + "\n"
}

pub fn exported(folder: &Path, names: &[String], as_json: bool) -> String {
    let folder = folder.display().to_string();
    if as_json {
        return super::json(json!({ "folder": folder, "cases": names }));
    }
    let next = shell_words::join(["qtool", "verify", "--check-outputs", &folder]);
    printable(format!("Wrote {}. Add an output.bin to each, and run: {next}", plural(names.len(), "case")).as_bytes())
        + "\n"
}

impl VerifyReport<'_> {
    fn failures(&self) -> impl Iterator<Item = (&CaseResult, &Failure)> {
        self.verification.findings.results.iter().filter_map(|result| Some((result, result.failure()?)))
    }

    /// `text`, after the kernel's name if there are several.
    fn of_kernel(&self, kernel: &str, text: &str) -> String {
        printable(
            if self.verification.kernels.len() > 1 { format!("{kernel}: {text}") } else { text.into() }.as_bytes(),
        )
    }

    pub fn text(&self, colour: bool) -> String {
        let results = &self.verification.findings.results;
        let table = |results: &[CaseResult]| match self.verification.kernels.len() {
            1 => table(results, colour),
            _ => format!("{}\n{}", printable(results[0].kernel.name.as_bytes()), table(results, colour)),
        };
        let tables: Vec<_> = results.chunk_by(|a, b| a.kernel.name == b.kernel.name).map(table).collect();
        let mut text = tables.join("\n") + &self.exceptions() + &self.forward_text();
        // Those that say most come first, and one for each op and format before any has two.
        let mut failures: Vec<_> = self.failures().collect();
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.patterns.len()));
        let mut seen = std::collections::HashSet::new();
        failures.sort_by_cached_key(|(result, _)| !seen.insert((&result.kernel.name, result.problem.label())));
        for (result, failure) in failures.iter().take(MOST_FAILURES_SHOWN) {
            let case =
                self.of_kernel(&result.kernel.name, &format!("{}, case {}", result.problem.label(), result.name));
            let _ = write!(text, "\nFAILED {case}\n{}", self.explain(result, failure));
        }
        let forward = &self.verification.forward;
        let cases = plural(results.len() + forward.len(), "case");
        text + &match failures.len() + forward.iter().filter(|result| !result.passed).count() {
            0 if self.verification.untested().is_some() => String::new(),
            0 => format!("\nPassed: {cases}.\n"),
            failed @ ..=MOST_FAILURES_SHOWN => format!("\nFailed: {failed} of {cases}.\n"),
            failed => format!("\nFailed: {failed} of {cases}; --json and --junit have them all.\n"),
        }
    }

    fn forward_text(&self) -> String {
        let results = &self.verification.forward;
        if results.is_empty() {
            return String::new();
        }
        let kernels = plural(distinct(results.iter().map(|result| result.kernel)).len(), "kernel");
        let passed = results.iter().filter(|result| result.passed).count();
        let mut text = format!("\nForward pass: {passed} of {} ok, for {kernels}\n", plural(results.len(), "case"));
        for result in results.iter().filter(|result| !result.passed) {
            let _ = write!(
                text,
                "\nFAILED {}, case {}\n  fault:   {}\n",
                result.kernel,
                result.case,
                forward_fault(result)
            );
        }
        text
    }

    /// A line for each reason for which cases were skipped, or failed as expected.
    fn exceptions(&self) -> String {
        let skipped = self
            .verification
            .findings
            .skipped
            .iter()
            .map(|case| (("skipped", &case.kernel, &*case.reason), &case.name));
        let failed = self.verification.findings.results.iter().filter(|result| result.verdict.failure.is_some());
        let expected = failed.filter_map(|result| {
            Some((("failed as expected", &result.kernel.name, result.expected.as_deref()?), &result.name))
        });
        let all: Vec<_> = skipped.chain(expected).collect();
        let line = |group @ (what, kernel, reason): (&str, &String, &str)| {
            let names: Vec<_> = all.iter().filter(|(of, _)| *of == group).map(|(_, name)| name).collect();
            let text = format!("{} {what}: {reason} ({})", plural(names.len(), "case"), listing(distinct(names), 3));
            self.of_kernel(kernel, &text) + "\n"
        };
        let lines: String = distinct(all.iter().map(|(group, _)| *group)).into_iter().map(line).collect();
        if lines.is_empty() { lines } else { format!("\n{lines}") }
    }

    fn explain(&self, result: &CaseResult, failure: &Failure) -> String {
        let repeat = printable((self.repeat_command)(result).as_bytes());
        format!(
            "  shape:   {}\n{}  repeat:  {repeat}\n",
            result.problem.describe_shape(),
            explain(result.problem.op(), failure)
        )
    }

    pub fn json(&self) -> String {
        let case = |result: &CaseResult| {
            let (problem, verdict) = (&result.problem, &result.verdict);
            json!({
                "kernel": result.kernel.name,
                "op": problem.op(),
                "format": problem.format.name(),
                "activations": problem.activations,
                "case": result.name,
                "rows": problem.rows,
                "cols": problem.cols,
                "tokens": problem.counts().batch,
                "detail": problem.operation().detail(problem),
                "passed": result.failure().is_none(),
                "expected_failure": if verdict.failure.is_some() { &result.expected } else { &None },
                "precision": result.precision.name(),
                "max_abs_error": verdict.comparison.max_abs_error,
                "nmse": verdict.comparison.nmse,
                "tolerance": result.tolerance,
                "failure": verdict.failure,
                "repeat": verdict.failure.as_ref().map(|_| (self.repeat_command)(result)),
            })
        };
        let skipped = |Skipped { kernel, name, problem, reason }: &Skipped| {
            let (op, format, activations) = (problem.op(), problem.format.name(), problem.activations);
            json!({ "kernel": kernel, "op": op, "format": format, "activations": activations, "case": name, "reason": reason })
        };
        let left_out =
            self.verification.findings.skipped.iter().filter(|case| case.reason == Skipped::UNSUPPORTED_SHAPE);
        let kernel = |about: &About| json!({ "name": about.name, "adapter": about.adapter });
        super::json(json!({
            "passed": self.verification.passed(),
            "adapter": self.verification.kernels[0].adapter,
            "kernel": self.verification.kernels[0].name,
            "kernels": self.verification.kernels.iter().map(kernel).collect::<Vec<_>>(),
            "seed": self.seed,
            "forward": self.verification.forward,
            "left_out": left_out.map(Skipped::id).collect::<Vec<_>>(),
            "skipped": self.verification.findings.skipped.iter().map(skipped).collect::<Vec<_>>(),
            "cases": self.verification.findings.results.iter().map(case).collect::<Vec<_>>(),
        }))
    }

    pub fn junit(&self) -> Result<String> {
        let skip = |reason: &str| {
            let mut status = TestCaseStatus::skipped();
            status.set_message(printable(reason.as_bytes()));
            status
        };
        let mut report = Report::new("qtool verify");
        let label = |result: &CaseResult| self.of_kernel(&result.kernel.name, &result.problem.label());
        for results in self.verification.findings.results.chunk_by(|a, b| label(a) == label(b)) {
            let (label, kernel) = (label(&results[0]), &results[0].kernel);
            let mut suite = TestSuite::new(&label);
            suite.add_properties([("adapter", kernel.adapter.describe().as_str()), ("kernel", &kernel.name)]);
            for result in results {
                let status = match (&result.verdict.failure, &result.expected) {
                    (None, _) => TestCaseStatus::success(),
                    (Some(_), Some(reason)) => skip(&format!("failed as expected: {reason}")),
                    (Some(failure), None) => {
                        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                        status.set_message(failure.reasons.join("; ")).set_description(self.explain(result, failure));
                        status
                    }
                };
                let mut case = TestCase::new(printable(result.name.as_bytes()), status);
                case.set_classname(label.replace(": ", ".").replace(' ', ".")).set_time(result.elapsed);
                suite.add_test_case(case);
            }
            report.add_test_suite(suite);
        }
        if !self.verification.forward.is_empty() {
            let mut suite = TestSuite::new("forward pass");
            for result in &self.verification.forward {
                let mut status = TestCaseStatus::success();
                if !result.passed {
                    status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status.set_message(forward_fault(result));
                }
                let mut case = TestCase::new(&result.case, status);
                case.set_classname(format!("forward.{}", result.kernel));
                suite.add_test_case(case);
            }
            report.add_test_suite(suite);
        }
        if !self.verification.findings.skipped.is_empty() {
            let mut suite = TestSuite::new("skipped");
            let case = |case: &Skipped| TestCase::new(self.of_kernel(&case.kernel, &case.id()), skip(&case.reason));
            suite.add_test_cases(self.verification.findings.skipped.iter().map(case));
            report.add_test_suite(suite);
        }
        if self.verification.untested().is_some() {
            let mut suite = TestSuite::new("qtool verify");
            suite.add_test_case(TestCase::new(
                "some case is compared",
                TestCaseStatus::non_success(NonSuccessKind::Error),
            ));
            report.add_test_suite(suite);
        }
        Ok(report.to_string()?)
    }
}

fn forward_fault(ForwardResult { error, tolerance, .. }: &ForwardResult) -> String {
    format!("a result is off the CPU's by {error:.1e} of its token's largest, and the limit is {tolerance:.1e}")
}

fn table(all: &[CaseResult], colour: bool) -> String {
    let kind_of = |result: &CaseResult| (result.problem.op(), result.problem.activations);
    let mut kinds: Vec<_> = all.iter().map(kind_of).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let headings = kinds.iter().map(|(op, activations)| format!(">{}", op.label(*activations)));
    let headings: Vec<_> =
        ["format".to_owned()].into_iter().chain(headings).chain([">tolerance used".into()]).collect();

    let mut table = Table::new(&headings, colour);
    for results in all.chunk_by(|a, b| a.problem.format == b.problem.format) {
        let cell = |kind: &_| {
            let cases = || results.iter().filter(|result| kind_of(result) == *kind);
            match (cases().count(), cases().filter(|result| result.failure().is_some()).count()) {
                (0, _) => Cell::new("-"),
                (all, 0) => Cell::new(format!("{all} ok")).fg(Color::Green),
                (all, failed) => Cell::new(format!("{failed} of {all} FAIL")).fg(Color::Red),
            }
        };
        let shares = results
            .iter()
            .filter(|result| result.expected.is_none())
            .filter_map(|result| result.verdict.comparison.worst.map(|(_, share)| share));
        let used = match shares.fold(0.0, f64::max) {
            share @ ..10.0 => format!("{:.0}%", 100.0 * share),
            _ => "over 1000%".into(),
        };
        table.row(
            [Cell::new(results[0].problem.format)].into_iter().chain(kinds.iter().map(cell)).chain([Cell::new(used)]),
        );
    }
    table.render()
}

/// The lines that say why a kernel failed.
pub fn explain(op: Op, failure: &Failure) -> String {
    let mut text: String =
        failure.reasons.iter().map(|reason| format!("  fault:   {}\n", printable(reason.as_bytes()))).collect();
    if !failure.patterns.is_empty() {
        let _ = writeln!(text, "  pattern: {}", failure.patterns.join("; "));
    }
    let Some(worst) = &failure.worst else { return text };
    let (row, token) = op.operation().words();
    let column = worst.column.map(|column| format!(", column {column}")).unwrap_or_default();
    let token = worst.token.map(|index| format!(", {token} {index}")).unwrap_or_default();
    let got = if worst.written { format!("{:.7e}", worst.got) } else { "nothing".into() };
    let _ = writeln!(
        text,
        "  worst:   {row} {}{column}{token}: expected {:.7e} ± {:.1e}, got {got}",
        worst.row, worst.expected, worst.allowed
    );

    if worst.bytes.is_empty() {
        return text;
    }
    let scales: Vec<_> = worst.scales.iter().map(|scale| format!("{scale:.4e}")).collect();
    let whose = if op.operation().in_model() == InModel::GatesWithUps { "the gate's row" } else { "the row" };
    let _ = writeln!(text, "  block:   {} of {whose}, with scale {}", worst.block, scales.join(" and "));
    for line in worst.bytes.chunks(24) {
        let _ = writeln!(text, "          {}", line.iter().map(|byte| format!(" {byte:02x}")).collect::<String>());
    }
    text
}

//! The report for CI systems.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::VerifyReport;
use super::failure::forward_fault;
use crate::base::text::printable;
use crate::error::Result;
use crate::verify::{CaseResult, ForwardResult, KernelError, Skipped};

fn unsuccessful(kind: NonSuccessKind, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(printable(message.as_bytes()));
    status
}

fn suite(name: &str, cases: impl Iterator<Item = TestCase>) -> TestSuite {
    let mut suite = TestSuite::new(name);
    suite.add_test_cases(cases);
    suite
}

impl VerifyReport<'_> {
    pub fn junit(&self) -> Result<String> {
        let found = self.verification;
        let label = |result: &CaseResult| self.of_kernel(&result.kernel.name, &result.problem.label());
        let of_label = |results: &[CaseResult]| {
            let (label, kernel) = (label(&results[0]), &results[0].kernel);
            let mut suite = suite(&label, results.iter().map(|result| self.junit_case(&label, result)));
            suite.add_properties([("adapter", kernel.adapter.describe().as_str()), ("kernel", &kernel.name)]);
            suite
        };
        let mut suites = Vec::from_iter(found.results.chunk_by(|a, b| label(a) == label(b)).map(of_label));

        let skipped = |case: &Skipped| TestCase::new(self.of_kernel(&case.kernel, &case.id()), self.gap(&case.reason));
        let caveat = |caveat: String| TestCase::new(printable(caveat.as_bytes()), self.gap(&caveat));
        let failed =
            |(kernel, reason): &(String, String)| TestCase::new(kernel, unsuccessful(NonSuccessKind::Failure, reason));
        let error = |KernelError { kernel, error }: &KernelError| {
            TestCase::new(
                kernel.as_deref().unwrap_or("the run"),
                unsuccessful(NonSuccessKind::Error, &error.to_string()),
            )
        };
        suites.extend([
            suite("forward pass", found.forward.iter().map(forward_case)),
            suite("skipped", found.skipped.iter().map(skipped)),
            suite("caveats", found.caveats().into_iter().map(caveat)),
            suite("qtool verify", found.failed_kernels.iter().map(failed).chain(found.errors.iter().map(error))),
        ]);
        let mut report = Report::new("qtool verify");
        report.add_test_suites(suites.into_iter().filter(|suite| !suite.test_cases.is_empty()));
        Ok(report.to_string()?)
    }

    fn junit_case(&self, label: &str, result: &CaseResult) -> TestCase {
        let status = match (&result.verdict.failure, &result.expected) {
            (None, _) => TestCaseStatus::success(),
            (Some(_), Some(reason)) => self.gap(&format!("failed as expected: {reason}")),
            (Some(failure), None) => {
                let mut status = unsuccessful(NonSuccessKind::Failure, &failure.reasons.join("; "));
                status.set_description(self.explain(result, failure));
                status
            }
        };
        let mut case = TestCase::new(printable(result.name.as_bytes()), status);
        case.set_classname(label.replace(": ", ".").replace(' ', ".")).set_time(result.elapsed);
        case
    }

    /// The status of something that a pass does not cover.
    fn gap(&self, reason: &str) -> TestCaseStatus {
        if self.verification.fails_on_skip {
            return unsuccessful(NonSuccessKind::Failure, reason);
        }
        let mut status = TestCaseStatus::skipped();
        status.set_message(printable(reason.as_bytes()));
        status
    }
}

fn forward_case(result: &ForwardResult) -> TestCase {
    let status = if result.passed {
        TestCaseStatus::success()
    } else {
        unsuccessful(NonSuccessKind::Failure, &forward_fault(result))
    };
    let mut case = TestCase::new(&result.case, status);
    case.set_classname(format!("forward.{}", result.kernel));
    case
}

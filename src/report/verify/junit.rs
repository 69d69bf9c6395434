//! The report for CI systems.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};

use super::VerifyReport;
use super::failure::forward_fault;
use crate::base::text::printable;
use crate::error::Result;
use crate::report::junit::{self, suite, unsuccessful};
use crate::verify::{CaseResult, ForwardResult, KernelError, Skipped};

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
        junit::report("verify", suites)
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
            unsuccessful(NonSuccessKind::Failure, reason)
        } else {
            junit::skipped(reason)
        }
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

//! What the reports for CI systems share.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::base::text::printable;
use crate::error::Result;

pub fn unsuccessful(kind: NonSuccessKind, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(printable(message.as_bytes()));
    status
}

pub fn skipped(reason: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(printable(reason.as_bytes()));
    status
}

pub fn suite(name: &str, cases: impl Iterator<Item = TestCase>) -> TestSuite {
    let mut suite = TestSuite::new(name);
    suite.add_test_cases(cases);
    suite
}

/// Without the suites that are empty.
pub fn report(command: &str, suites: impl IntoIterator<Item = TestSuite>) -> Result<String> {
    let mut report = Report::new(format!("qtool {command}"));
    report.add_test_suites(suites.into_iter().filter(|suite| !suite.test_cases.is_empty()));
    Ok(report.to_string()?)
}

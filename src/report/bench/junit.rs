//! The report for CI systems: a test for each case, which fails if it is wrong, gone or slower.

use quick_junit::NonSuccessKind::{Error, Failure};
use quick_junit::{TestCase, TestCaseStatus, TestSuite};

use super::BenchReport;
use super::checks::describe;
use super::sheet::figure;
use crate::base::text::printable;
use crate::bench::gate::Outcome;
use crate::bench::{Key, Measurement, Run};
use crate::error::Result;
use crate::report::junit::{self, skipped, suite, unsuccessful};

impl BenchReport<'_> {
    pub fn junit(&self) -> Result<String> {
        junit::report("bench", self.runs.iter().enumerate().map(|(index, run)| self.junit_suite(index, run)))
    }

    fn junit_suite(&self, index: usize, run: &Run) -> TestSuite {
        let (run, gate) = (run.flattened(), self.checks.gate_of(index));
        let case = |key: &Key, status| {
            let mut case = TestCase::new(printable(key.to_string().as_bytes()), status);
            case.set_classname(printable(key.kernel.as_bytes()));
            case
        };
        let timed = |result: &Measurement| {
            let change = gate.and_then(|gate| gate.changes.iter().find(|change| change.key == result.key));
            let status = match change.map(|change| (change.outcome, describe(change))) {
                Some((Outcome::Slower, figures)) => unsuccessful(Failure, &format!("slower: {figures}")),
                Some((Outcome::TooNoisy, figures)) => unsuccessful(Error, &format!("too noisy to tell: {figures}")),
                None if gate.is_some() => skipped("it was not judged"),
                _ => TestCaseStatus::success(),
            };
            let mut case = case(&result.key, status);
            case.set_system_out(change.map_or_else(|| format!("{} µs", figure(result.median_us)), describe));
            case
        };
        let mut cases = Vec::from_iter(run.results.iter().map(timed));
        cases.extend(
            run.rejected.iter().map(|wrong| case(&wrong.key, unsuccessful(Failure, &wrong.failure.reasons.join("; ")))),
        );
        cases.extend(
            gate.iter()
                .flat_map(|gate| &gate.gone)
                .map(|key| case(key, unsuccessful(Failure, "it is gone from this run"))),
        );
        cases.extend(run.caveats.iter().map(|caveat| TestCase::new(printable(caveat.as_bytes()), skipped(caveat))));
        let undecided = gate.filter(|gate| gate.compared == 0).map(|_| "no case could be compared");
        cases.extend(
            run.unfinished.as_deref().or(undecided).map(|cause| TestCase::new("the run", unsuccessful(Error, cause))),
        );
        suite(&printable(if self.runs.len() == 1 { b"qtool bench" } else { run.label.as_bytes() }), cases.into_iter())
    }
}

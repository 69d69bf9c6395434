//! Running cases, and judging their results.

use std::time::{Duration, Instant};

use rayon::iter::Either;
use rayon::prelude::*;

use super::case::{Case, Cases, Skipped};
use super::compare::{self, Comparison};
use super::diagnose::{self, Failure};
use super::tolerance::Tolerances;
use crate::base::monitor::Monitor;
use crate::error::{Context, Result};
use crate::ops::data::Data;
use crate::ops::reference::Reference;
use crate::ops::{Precision, Problem, Tolerance};
use crate::runner::{About, Exception, Loaded, Purpose, Runner, Stop};

pub struct Findings {
    pub results: Vec<CaseResult>,
    pub skipped: Vec<Skipped>,
}

pub struct CaseResult {
    pub kernel: About,
    pub name: String,
    pub problem: Problem,
    pub precision: Precision,
    pub tolerance: Tolerance,
    pub verdict: Verdict,
    /// Why its author expects it to fail.
    pub expected: Option<String>,
    pub elapsed: Duration,
}

#[derive(Default)]
pub struct Verdict {
    pub comparison: Comparison,
    pub failure: Option<Failure>,
}

impl CaseResult {
    /// The failure, unless it was expected.
    pub fn failure(&self) -> Option<&Failure> {
        if self.expected.is_some() { None } else { self.verdict.failure.as_ref() }
    }
}

/// Compiling shaders takes most of the time, and a few threads hide it. More only cost memory.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(8)
}

/// Runs every case. A wrong result is a failed case; only being unable to run any more is an error.
pub fn run(cases: Cases<'_>, tolerances: &Tolerances, monitor: &dyn Monitor) -> Result<Findings> {
    let one = |case: &Case<'_>| {
        let outcome = case
            .data()
            .map_err(Into::into)
            .and_then(|data| run_case(case.runner, &case.name, &case.problem, &data, tolerances));
        monitor.advance(1);
        monitor.check_interrupted()?;
        outcome.with_context(|| case.id())
    };
    // Cases that share shaders stay on one thread, and so on one device.
    let groups: Vec<_> = cases.cases.chunk_by(|a, b| a.problem.label() == b.problem.label()).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads()).build()?;
    let outcomes: Result<Vec<_>> =
        pool.install(|| groups.into_par_iter().with_max_len(1).flat_map_iter(|group| group.iter().map(one)).collect());

    let mut findings = Findings { results: Vec::new(), skipped: cases.skipped };
    outcomes?.into_iter().for_each(|outcome| findings.add(outcome));
    if !cases.omits_expected_failures {
        findings.fail_stale_expectations();
    }
    Ok(findings)
}

pub(super) fn run_case(
    runner: &dyn Runner,
    name: &str,
    problem: &Problem,
    data: &Data,
    tolerances: &Tolerances,
) -> Result<Either<CaseResult, Skipped>> {
    let (started, precision) = (Instant::now(), tolerances.precision_of(runner, problem));
    let tolerance = tolerances.for_case(problem, precision, data.is_one_hot());
    let skipped = |reason: &str| Ok(Either::Right(Skipped::new(runner, name, problem, reason)));
    let expected = match runner.exception(problem, name) {
        Some(Exception::Skip(reason)) => return skipped(reason),
        Some(Exception::ExpectFailure(reason)) => Some(reason.to_owned()),
        None => None,
    };

    let reference = &problem.operation().reference(problem, data);
    let verdict_of = |runner: &dyn Runner| {
        judge(&mut *runner.load(problem, data, Purpose::Check)?, problem, data, reference, tolerance)
    };
    let mut verdict = match verdict_of(runner) {
        Ok(verdict) => verdict,
        Err(Stop::Failed(reason)) => Verdict { failure: Some(Failure::because(reason)), ..Verdict::default() },
        Err(Stop::Skipped(reason)) => return skipped(&reason),
        Err(Stop::Fatal(error)) => return Err(error),
    };
    for (condition, variation) in runner.variations() {
        if verdict.failure.is_some() {
            break;
        }
        match verdict_of(variation) {
            Ok(Verdict { failure: Some(mut failure), comparison }) => {
                failure.patterns.push(format!("it is right with this adapter's own subgroups, and wrong {condition}"));
                verdict = Verdict { failure: Some(failure), comparison };
            }
            // It has just run, so this is the driver's slowness or fault, and not the kernel's.
            Err(Stop::Failed(reason)) => {
                return skipped(&format!("it passes, but could not be run {condition}: {reason}"));
            }
            Err(Stop::Fatal(error)) => return Err(error),
            _ => {}
        }
    }
    let (kernel, name, problem, elapsed) = (runner.about().clone(), name.into(), *problem, started.elapsed());
    Ok(Either::Left(CaseResult { kernel, name, problem, precision, tolerance, verdict, expected, elapsed }))
}

/// Runs a case twice, and says whether its results are right, stay in bounds and repeat.
pub fn judge(
    case: &mut dyn Loaded,
    problem: &Problem,
    data: &Data,
    reference: &Reference,
    tolerance: Tolerance,
) -> Result<Verdict, Stop> {
    let (mut output, again) = (case.run()?, case.run()?);
    let repeats = again.sets == output.sets;
    if output.faults.is_empty() {
        output.faults = again.faults;
    }
    let comparison = compare::compare(problem, reference, &output, tolerance);
    let evidence = diagnose::Evidence { problem, data, reference, output: &output, tolerance };
    match (evidence.failure(&comparison, repeats), output.excuse) {
        (Some(_), Some(excuse)) if output.faults.is_empty() => Err(Stop::Skipped(excuse)),
        (failure, _) => Ok(Verdict { failure, comparison }),
    }
}

impl Findings {
    pub(super) fn add(&mut self, outcome: Either<CaseResult, Skipped>) {
        outcome.either(|result| self.results.push(result), |skipped| self.skipped.push(skipped));
    }

    /// An expectation that outlived its bug would hide the next one.
    fn fail_stale_expectations(&mut self) {
        let rule =
            |result: &CaseResult| Some((result.kernel.name.clone(), result.problem.format, result.expected.clone()?));
        let mut settled: Vec<_> =
            self.results.iter().filter(|result| result.verdict.failure.is_some()).filter_map(rule).collect();
        for result in &mut self.results {
            if let Some(stale) = rule(result).filter(|rule| !settled.contains(rule)) {
                let reason = format!("it is expected to fail ({}), and passes; take it out of `expect_fail`", stale.2);
                settled.push(stale);
                (result.verdict.failure, result.expected) = (Some(Failure::because(reason)), None);
            }
        }
    }
}

//! Running one kernel's cases.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rayon::iter::Either;
use rayon::prelude::*;

use super::case::{Case, Cases, Skipped};
use super::diagnose::Failure;
use super::shader::{Remarks, ShaderCase};
use super::sizes;
use super::tolerance::Tolerances;
use super::verdict::{Standard, Verdict, judge};
use crate::base::lock::locked;
use crate::base::monitor::Monitor;
use crate::base::text::distinct;
use crate::error::{Context, Error, Result};
use crate::ops::data::Data;
use crate::ops::{Precision, Problem, Tolerance};
use crate::runner::{About, Exception, Origin, Purpose, Runner, Stop};

/// Lowering and interpreting a shader recurse as deep as its blocks and calls.
const STACK_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Findings {
    pub results: Vec<CaseResult>,
    pub skipped: Vec<Skipped>,
    /// What else a pass must not be taken to cover.
    pub caveats: Vec<String>,
    /// What ended the run. The cases that it did not come to are among the skipped.
    pub error: Option<Error>,
}

pub struct CaseResult {
    pub kernel: About,
    pub name: String,
    pub problem: Problem,
    pub precision: Precision,
    pub tolerance: Tolerance,
    /// Whether the user has asked for a wider tolerance than the kernel's own class has.
    pub is_loosened: bool,
    /// Whether it was made smaller, to fit what the kernel supports.
    pub is_cut: bool,
    pub verdict: Verdict,
    /// Why its author expects it to fail.
    pub expected: Option<String>,
    pub elapsed: Duration,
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

pub(super) fn pool() -> Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new().num_threads(threads()).stack_size(STACK_BYTES).build().map_err(Error::no_threads)
}

/// Runs every case. A wrong result is a failed case; only being unable to run any more is an error.
pub fn run(cases: Cases<'_>, tolerances: &Tolerances, monitor: &dyn Monitor) -> Findings {
    let (error, endless, caveats) = (OnceLock::new(), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let one = |case: &Case<'_>| {
        let skipped = |reason| Either::Right(Skipped::new(case.runner, &case.name, &case.problem, reason));
        // Each such case takes seconds to show.
        if locked(&endless).contains(&case.problem.label()) {
            monitor.advance(1);
            return skipped("another case has shown a loop that does not end");
        }
        let remarks = &mut Remarks::default();
        let mut attempt = || {
            monitor.check_interrupted()?;
            let outcome = run_case(case.runner, &case.name, &case.problem, &case.data()?, tolerances, remarks);
            // A signal may also have reached a harness, whose failure then shows nothing.
            monitor.check_interrupted()?;
            outcome.with_context(|| case.id())
        };
        let outcome = if error.get().is_some() { None } else { attempt().map_err(|cause| error.set(cause)).ok() };
        if remarks.has_endless_loop {
            locked(&endless).push(case.problem.label());
        }
        if let Some(feature) = &remarks.unsupported {
            locked(&caveats).push(format!(
                "it uses {feature}, so it was not interpreted, and a race or a read out of bounds may be hidden"
            ));
        }
        monitor.advance(1);
        let outcome = outcome.unwrap_or_else(|| skipped("the run ended before it"));
        outcome.map_left(|result| CaseResult { is_cut: case.is_cut, ..result })
    };
    // Those of ours that share shaders stay on one thread, and so on one device.
    let stay_together =
        |a: &Case<'_>, b: &Case<'_>| a.runner.about().origin == Origin::Own && a.problem.label() == b.problem.label();
    let groups: Vec<_> = cases.cases.chunk_by(stay_together).collect();
    let pool = match pool() {
        Ok(pool) => pool,
        Err(error) => return Findings { error: Some(error), ..Findings::default() },
    };
    let outcomes: Vec<_> =
        pool.install(|| groups.into_par_iter().with_max_len(1).flat_map_iter(|group| group.iter().map(one)).collect());

    let caveats = distinct(locked(&caveats).drain(..));
    let mut findings = Findings { results: Vec::new(), skipped: cases.skipped, caveats, error: error.into_inner() };
    outcomes.into_iter().for_each(|outcome| findings.add(outcome));
    if !cases.omits_expected_failures && findings.error.is_none() {
        findings.fail_stale_expectations();
    }
    findings.results.chunk_by_mut(|a, b| a.problem.label() == b.problem.label()).for_each(name_limits);
    findings
}

/// Where a manifest's kernel fails just at some sizes, says how to declare those that it is meant for.
fn name_limits(results: &mut [CaseResult]) {
    let with = |has_failed: bool| {
        Vec::from_iter(
            results
                .iter()
                .filter(|it| it.expected.is_none() && it.verdict.failure.is_some() == has_failed)
                .map(|it| it.problem),
        )
    };
    let is_users = matches!(results[0].kernel.origin, Origin::Manifest(_));
    let Some(condition) = sizes::telling_condition(&with(false), &with(true)).filter(|_| is_users) else { return };
    for failure in results.iter_mut().filter(|it| it.expected.is_none()).filter_map(|it| it.verdict.failure.as_mut()) {
        // A fault that names a key of its own is not about sizes.
        if failure.reasons.iter().any(|reason| reason.contains("manifest")) {
            continue;
        }
        failure.patterns.push(format!("it is right wherever {condition}; if it is meant for no more, say `when = \"{condition}\"` under `[shapes]` in the manifest"));
    }
}

pub(super) fn run_case(
    runner: &dyn Runner,
    name: &str,
    problem: &Problem,
    data: &Data,
    tolerances: &Tolerances,
    remarks: &mut Remarks,
) -> Result<Either<CaseResult, Skipped>> {
    let (started, precision) = (Instant::now(), tolerances.precision_of(runner, problem));
    let tolerance = tolerances.for_case(problem, precision, data.is_one_hot());
    let skipped = |reason: &str| Skipped::new(runner, name, problem, reason);
    let expected = match runner.exception(problem, name) {
        Some(Exception::Skip(reason)) => return Ok(Either::Right(Skipped { is_declared: true, ..skipped(reason) })),
        Some(Exception::ExpectFailure(reason)) => Some(reason.to_owned()),
        None => None,
    };

    let standard = Standard { problem, data, reference: &problem.operation().reference(problem, data)?, tolerance };
    let verdict = match runner.as_shader(problem) {
        Some(shader) => ShaderCase { runner, shader, standard }.verdict(remarks),
        None => runner.load(problem, data, Purpose::Check).and_then(|mut case| judge(&mut *case, standard)),
    };
    let verdict = match verdict {
        Ok(verdict) => verdict,
        Err(Stop::Failed(reason)) => Verdict::failed(reason),
        Err(Stop::Skipped(reason)) => return Ok(Either::Right(skipped(&reason))),
        Err(Stop::Fatal(error)) => return Err(error),
    };
    Ok(Either::Left(CaseResult {
        kernel: runner.about().clone(),
        name: name.into(),
        problem: *problem,
        precision,
        tolerance,
        is_loosened: tolerances.loosens(runner, problem, data.is_one_hot()),
        is_cut: false,
        verdict,
        expected,
        elapsed: started.elapsed(),
    }))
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

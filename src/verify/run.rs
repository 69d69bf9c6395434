//! Running cases, and judging their results.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::case::Case;
use super::compare::{self, Comparison};
use super::data::Data;
use super::diagnose::{self, Failure};
use super::reference::Reference;
use super::tolerance::{Tolerance, Tolerances};
use crate::error::{Context, Error, Result};
use crate::gpu::{Gpu, GpuError, Job, Kernel, Problem, Resident};

pub struct CaseResult {
    pub name: String,
    pub problem: Problem,
    pub tolerance: Tolerance,
    pub verdict: Verdict,
    pub elapsed: Duration,
}

#[derive(Default)]
pub struct Verdict {
    pub comparison: Comparison,
    pub failure: Option<Failure>,
}

/// Compiling shaders takes most of the time, and a few threads hide it. More only cost memory.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(8)
}

/// Runs every case. A wrong result is a failed case; only being unable to run one is an error.
///
/// The threads share `workers`: devices of one adapter, each with its own copy of the kernel.
pub fn run(
    workers: &[(&Gpu, &dyn Kernel)],
    cases: &[Case<'_>],
    tolerances: &Tolerances,
    progress: &(dyn Fn() + Sync),
) -> Result<Vec<CaseResult>> {
    let run_case = |case: &Case<'_>| {
        let (gpu, kernel) = workers[rayon::current_thread_index().unwrap_or(0) % workers.len()];
        let started = Instant::now();
        let data = case.data()?;
        let tolerance = tolerances.for_case(&case.problem, data.one_hot_columns.is_some());
        let job = Resident::new(gpu, &case.problem, kernel.conventions(), &data.weights, 1)
            .and_then(|resident| Job::new(gpu, kernel, &case.problem, &resident, &data.inputs));
        let (verdict, _) = judge(job, &case.problem, &data, tolerance)?;
        progress();
        Ok::<_, Error>(CaseResult {
            name: case.name.clone(),
            problem: case.problem,
            tolerance,
            verdict,
            elapsed: started.elapsed(),
        })
    };
    // Cases that share shaders stay on one thread, and so on one device.
    let groups = cases
        .chunk_by(|a, b| a.problem.label() == b.problem.label())
        .collect::<Vec<_>>()
        .into_par_iter()
        .with_max_len(1);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads()).build()?;
    pool.install(|| {
        groups.flat_map_iter(|group| group.iter().map(|case| run_case(case).with_context(|| case.id()))).collect()
    })
}

/// Runs a job twice, and says whether its results are right, stay in bounds and repeat. A grid that
/// cannot be dispatched is the kernel's fault too; only then is the job not handed back.
pub fn judge<'a>(
    job: Result<Job<'a>, GpuError>,
    problem: &Problem,
    data: &Data,
    tolerance: Tolerance,
) -> Result<(Verdict, Option<Job<'a>>), GpuError> {
    let job = match job {
        Err(error @ GpuError::GridTooLarge { .. }) => {
            return Ok((Verdict { failure: Some(Failure::cannot_dispatch(&error)), ..Verdict::default() }, None));
        }
        job => job?,
    };
    let (reference, output) = (&Reference::new(problem, data), job.run()?);
    let repeats = job.run()? == output;
    let comparison = compare::compare(problem, reference, &output, tolerance);
    let evidence = diagnose::Evidence { problem, data, reference, output: &output, tolerance };
    Ok((Verdict { failure: evidence.failure(&comparison, repeats), comparison }, Some(job)))
}

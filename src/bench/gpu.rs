//! Timing kernels on a GPU. None is timed until it has been verified on the very buffers.

use std::collections::HashMap;

use fastrand::Rng;
use rayon::prelude::*;

use super::catalogue::matrices_per_token;
use super::gate::Gate;
use super::stats::Summary;
use super::{Key, Measurement, ModelBound, Run};
use crate::error::{Context, Result};
use crate::format::registry;
use crate::gpu::{Builtin, Gpu, GpuError, Job, Kernel, Op, Problem, READ_SHAPES, Resident, Stopwatch, Weights};
use crate::model::Model;
use crate::verify::data::{self, Blocks, Inputs};
use crate::verify::{self, Failure, Tolerances};

/// Weights rotate through this much memory: many times the largest GPU cache, or a CPU's.
const ROTATION_BYTES: usize = 600 << 20;
const SOFTWARE_ROTATION_BYTES: usize = 64 << 20;
/// Tiny matrices would need more copies than that, and launching them takes longer than reading them anyway.
const MOST_COPIES: usize = 1024;
/// A case that fails the gate is timed this many more times, in case something else had the GPU.
const RETRIES: usize = 2;

pub struct Bench<'a> {
    pub gpu: &'a Gpu,
    pub builtin: &'a Builtin,
    pub cases: Vec<(&'a dyn Kernel, Problem)>,
    pub tolerances: Tolerances,
    pub gate: Option<&'a Gate>,
}

/// A kernel that gave wrong results, and so was not timed.
pub struct Rejected {
    pub key: Key,
    pub op: Op,
    pub failure: Failure,
}

struct Progress<'a> {
    stopwatch: Stopwatch,
    /// GB/s by the size of the weights.
    ceilings: HashMap<usize, f64>,
    results: Vec<Measurement>,
    rejected: Vec<Rejected>,
    tick: &'a dyn Fn(),
}

impl Bench<'_> {
    pub fn keys(&self) -> Vec<Key> {
        self.cases.iter().map(|(kernel, problem)| key(*kernel, problem)).collect()
    }

    pub fn run(&self, model: Option<&Model>, tick: &dyn Fn()) -> Result<(Run, Vec<Rejected>)> {
        // Up front, so that the GPU does not idle, and slow down, between cases.
        let compile = |(kernel, problem): &(&dyn Kernel, Problem)| {
            self.gpu.precompile(*kernel, problem).with_context(|| key(*kernel, problem).to_string())
        };
        self.cases.par_iter().try_for_each(compile)?;

        let mut progress = Progress {
            stopwatch: Stopwatch::new(self.gpu),
            ceilings: HashMap::new(),
            results: Vec::new(),
            rejected: Vec::new(),
            tick,
        };
        let launch_us = self.launch_time(&mut progress.stopwatch)?;
        let mut remaining = self.cases.clone();
        while let Some(&(_, first)) = remaining.first() {
            let shares_weights = |problem: &Problem| {
                Problem { tokens: first.tokens, activations: first.activations, ..*problem } == first
            };
            let group: Vec<_> = remaining.extract_if(.., |(_, problem)| shares_weights(problem)).collect();
            self.time_group(&group, &mut progress)
                .with_context(|| format!("{}, {}", first.label(), first.describe_shape()))?;
        }

        let timing = if progress.stopwatch.uses_timestamps { "gpu timestamps" } else { "wall clock" };
        let run = Run::new(self.gpu.info.clone(), timing, progress.results);
        Ok((
            Run { launch_us: Some(launch_us), model: model.and_then(|model| bound(model, &run)), ..run },
            progress.rejected,
        ))
    }

    /// Cases that differ only in their kernel, tokens and activations, and so share an upload.
    fn time_group(&self, group: &[(&dyn Kernel, Problem)], progress: &mut Progress<'_>) -> Result<(), GpuError> {
        let rng = &mut Rng::with_seed(1);
        let weights = data::weights(rng, &group[0].1, Blocks::Arbitrary);
        let ours = self.upload(self.builtin, &group[0].1, &weights)?;
        let ceiling = self.ceiling(&group[0].1, &ours, progress)?;

        for &(kernel, problem) in group {
            let own = (kernel.conventions() != self.builtin.conventions())
                .then(|| self.upload(kernel, &problem, &weights))
                .transpose()?;
            let data = data::with_inputs(rng, &problem, weights.clone(), Inputs::OneGaussian);
            let job = Job::new(self.gpu, kernel, &problem, own.as_ref().unwrap_or(&ours), &data.inputs);
            let tolerance = self.tolerances.for_case(&problem, false);
            let (verdict, job) = verify::judge(job, &problem, &data, tolerance)?;
            if let Some(failure) = verdict.failure {
                progress.rejected.push(Rejected { key: key(kernel, &problem), op: problem.op, failure });
            } else if let Some(job) = job {
                progress.results.push(self.measure(&job, kernel, &problem, ceiling, &mut progress.stopwatch)?);
            }
            (progress.tick)();
        }
        Ok(())
    }

    fn measure(
        &self,
        job: &Job<'_>,
        kernel: &dyn Kernel,
        problem: &Problem,
        ceiling: f64,
        stopwatch: &mut Stopwatch,
    ) -> Result<Measurement, GpuError> {
        let mut once = || {
            let time = Summary::of(&stopwatch.time(job)?);
            Ok(Measurement::new(key(kernel, problem), bytes_moved(problem), time, Some(ceiling), !kernel.is_builtin()))
        };
        let mut best = once()?;
        for _ in 0..RETRIES {
            if self.gate.is_some_and(|gate| gate.regression(&best).is_some()) {
                best = std::cmp::min_by(best, once()?, |a, b| a.median_us.total_cmp(&b.median_us));
            }
        }
        Ok(best)
    }

    fn upload(&self, kernel: &dyn Kernel, problem: &Problem, weights: &Weights) -> Result<Resident, GpuError> {
        let rotation = if self.gpu.info.is_software() { SOFTWARE_ROTATION_BYTES } else { ROTATION_BYTES };
        Resident::new(
            self.gpu,
            problem,
            kernel.conventions(),
            weights,
            rotation.div_ceil(problem.weight_bytes()).min(MOST_COPIES),
        )
    }

    /// The speed of reading as many bytes as the problem moves.
    fn ceiling(&self, problem: &Problem, resident: &Resident, progress: &mut Progress<'_>) -> Result<f64, GpuError> {
        let bytes = bytes_moved(problem);
        if let Some(&known) = progress.ceilings.get(&bytes) {
            return Ok(known);
        }
        if bytes > problem.weight_bytes() {
            let as_large = Problem::new(Op::Matvec, &registry::F32, problem.rows, (bytes / problem.rows).div_ceil(4));
            let weights = Weights { matrices: vec![vec![0x3c; as_large.row_bytes()]], distinct_rows: 1 };
            return self.ceiling(&as_large, &self.upload(self.builtin, &as_large, &weights)?, progress);
        }
        let mut best = 0f64;
        for shape in READ_SHAPES {
            let job = self.builtin.plain_read(self.gpu, resident, shape)?;
            best = best.max(bytes as f64 / Summary::of(&progress.stopwatch.time(&job)?).median / 1e3);
        }
        progress.ceilings.insert(bytes, best);
        Ok(best)
    }

    fn launch_time(&self, stopwatch: &mut Stopwatch) -> Result<f64, GpuError> {
        let problem = Problem::new(Op::Matvec, &registry::F32, 1, 4);
        let weights = Weights { matrices: vec![vec![0; problem.row_bytes()]], distinct_rows: 1 };
        let resident = Resident::new(self.gpu, &problem, self.builtin.conventions(), &weights, 1)?;
        Ok(Summary::of(&stopwatch.time(&self.builtin.plain_read(self.gpu, &resident, READ_SHAPES[0])?)?).median)
    }
}

/// The weights, and for `dequant` the far larger output. Inputs and the other ops' outputs are small.
fn bytes_moved(problem: &Problem) -> usize {
    problem.weight_bytes() + if problem.op == Op::Dequant { 4 * problem.rows * problem.cols } else { 0 }
}

fn key(kernel: &dyn Kernel, problem: &Problem) -> Key {
    Key {
        kernel: kernel.name().into(),
        op: problem.op.name().into(),
        format: problem.format.name().into(),
        rows: problem.rows as u64,
        cols: problem.cols as u64,
        tokens: problem.tokens as u64,
        activations: problem.activations.name().into(),
    }
}

/// The time for one token with each matrix's fastest kernel; none unless every matrix was timed.
fn bound(model: &Model, run: &Run) -> Option<ModelBound> {
    let mut us_per_token = 0.0;
    for ((format, (rows, cols)), count) in matrices_per_token(model) {
        let is_this =
            |key: &Key| (key.format.as_str(), key.rows, key.cols, key.tokens) == (format, rows as u64, cols as u64, 1);
        let times = run.results.iter().filter(|result| is_this(&result.key)).map(|result| result.median_us);
        us_per_token += count as f64 * times.reduce(f64::min)?;
    }
    let name = model.path().file_name().unwrap_or_default().to_string_lossy().into();
    Some(ModelBound { name, us_per_token, tokens_per_second: 1e6 / us_per_token })
}

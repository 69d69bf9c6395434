//! Timing runners' kernels. None is timed until it has been verified on the very buffers.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use super::sampling::{self, Sampler};
use super::stats::Summary;
use super::{Key, Measurement};
use crate::base::monitor::Monitor;
use crate::error::{Context, Result};
use crate::gpu::SAMPLE_TIME;
use crate::ops::data::{self, Blocks, Data, Inputs, Weights};
use crate::ops::reference::Reference;
use crate::ops::{Op, Problem};
use crate::runner::{Device, PlainRead, Purpose, Runner, Stop};
use crate::verify::{self, Failure, Tolerances};

pub struct Bench<'a> {
    /// Where the ceiling is measured.
    pub device: Option<&'a Device>,
    pub cases: Vec<(&'a dyn Runner, Problem)>,
    pub tolerances: Tolerances,
    pub sampler: Sampler<'a>,
    pub monitor: &'a dyn Monitor,
}

/// A kernel that gave wrong results, or none, and so was not timed.
pub struct Rejected {
    pub key: Key,
    pub op: Op,
    pub failure: Failure,
}

/// The speed of the fastest plain read, and which that is.
#[derive(Clone, Copy)]
struct Ceiling {
    gb_s: f64,
    read: usize,
}

#[derive(Default)]
pub struct Timed {
    pub results: Vec<Measurement>,
    pub rejected: Vec<Rejected>,
    /// By the bytes moved.
    ceilings: HashMap<usize, Ceiling>,
}

impl Bench<'_> {
    pub fn keys(&self) -> Vec<Key> {
        self.cases.iter().map(|(runner, problem)| key(*runner, problem)).collect()
    }

    pub fn run(&self) -> Result<Timed> {
        // Up front, so that the GPU does not idle, and slow down, between cases.
        let prepare = |(runner, problem): &(&dyn Runner, Problem)| match runner.prepare(problem) {
            Err(Stop::Fatal(error)) => Err(error.about(key(*runner, problem))),
            _ => Ok(()),
        };
        self.cases.par_iter().try_for_each(prepare)?;

        let (mut remaining, mut timed) = (self.cases.clone(), Timed::default());
        while let Some(&(_, first)) = remaining.first() {
            let group: Vec<_> = remaining.extract_if(.., |(_, problem)| problem.has_same_weights(&first)).collect();
            self.time_group(&group, &mut timed)
                .with_context(|| format!("{}, {}", first.label(), first.describe_shape()))?;
        }
        Ok(timed)
    }

    /// Cases that differ only in their kernel, tokens and activations, and so share their weights.
    fn time_group(&self, group: &[(&dyn Runner, Problem)], timed: &mut Timed) -> Result<()> {
        let weights = data::weights(&mut Rng::with_seed(1), &group[0].1, Blocks::Arbitrary);
        for alike in group.chunk_by(|a, b| a.1.counts().batch == b.1.counts().batch) {
            let first = &alike[0].1;
            let data = data::with_inputs(&mut Rng::with_seed(2), first, Arc::clone(&weights), Inputs::ToTime);
            let reference = first.operation().reference(first, &data);
            let (ceiling, control) = self.ceiling(first, &weights, timed)?;
            for &(runner, problem) in alike {
                let key = key(runner, &problem);
                let is_on_device =
                    self.device.is_some_and(|device| device.gpu.info.is_same_card(&runner.about().adapter));
                let beside = (ceiling.filter(|_| is_on_device), control.as_ref().filter(|_| is_on_device));
                match self.measure(runner, &problem, &data, &reference, beside) {
                    Ok(Ok(measurement)) => timed.results.push(measurement),
                    Ok(Err(failure)) => timed.rejected.push(Rejected { key, op: problem.op(), failure }),
                    Err(Stop::Failed(reason)) => {
                        timed.rejected.push(Rejected { key, op: problem.op(), failure: Failure::because(reason) });
                    }
                    Err(Stop::Skipped(reason)) => self.monitor.warn(&format!("{key} is left out: {reason}")),
                    Err(Stop::Fatal(error)) => return Err(error),
                }
                self.monitor.advance(1);
                self.monitor.check_interrupted()?;
            }
        }
        Ok(())
    }

    fn measure(
        &self,
        runner: &dyn Runner,
        problem: &Problem,
        data: &Data,
        reference: &Reference,
        (ceiling_gb_s, control): (Option<f64>, Option<&PlainRead<'_>>),
    ) -> Result<Result<Measurement, Failure>, Stop> {
        let mut tolerance = self.tolerances.for_case(problem, self.tolerances.precision_of(runner, problem), false);
        if problem.output_floats() < data::LEAST_RESULTS {
            tolerance.nmse = f64::INFINITY;
        }
        let mut case = runner.load(problem, data, Purpose::Time)?;
        if let Some(failure) = verify::judge(&mut *case, problem, data, reference, tolerance)?.failure {
            return Ok(Err(failure));
        }
        let about = runner.about();
        let blank = Measurement {
            ceiling_gb_s,
            runtime_checks: about.runtime_checks,
            device: Some(about.adapter.describe())
                .filter(|_| self.device.is_none_or(|device| device.gpu.info != about.adapter)),
            ..Measurement::new(key(runner, problem), problem.operation().bytes_moved(problem))
        };
        let control = |sample_time| match control {
            Some(read) => Ok(read.time(sample_time)?),
            None => Ok(sampling::time_host(sample_time)),
        };
        Ok(Ok(self.sampler.measure(blank, problem.operation().flop(problem), || case.time(), control)?))
    }

    /// The speed of reading as many bytes as the problem moves, and that read if the sampler needs it.
    fn ceiling(
        &self,
        problem: &Problem,
        weights: &Arc<Weights>,
        timed: &mut Timed,
    ) -> Result<(Option<f64>, Option<PlainRead<'_>>)> {
        let (Some(device), bytes) = (self.device, problem.operation().bytes_moved(problem)) else {
            return Ok((None, None));
        };
        let known = timed.ceilings.get(&bytes).copied();
        if known.is_some() && !self.sampler.is_thorough() {
            return Ok((known.map(|ceiling| ceiling.gb_s), None));
        }
        let (mut reads, mut best) =
            (device.plain_reads(problem, weights)?, known.unwrap_or(Ceiling { gb_s: 0.0, read: 0 }));
        for (read, job) in reads.iter().enumerate().filter(|_| known.is_none()) {
            let gb_s = bytes as f64 / Summary::of(&job.time(SAMPLE_TIME)?).median / 1e3;
            best = if gb_s > best.gb_s { Ceiling { gb_s, read } } else { best };
        }
        timed.ceilings.insert(bytes, best);
        Ok((Some(best.gb_s), Some(reads.swap_remove(best.read))))
    }
}

fn key(runner: &dyn Runner, problem: &Problem) -> Key {
    Key::of(&runner.about().name, problem)
}

//! Timing runners' kernels. None is timed until it has been verified on the very buffers.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use super::against::Against;
use super::record::Keep;
use super::sampling::{self, Sampler};
use super::{Key, Measurement, Rejected, Run, turns};
use crate::base::monitor::Monitor;
use crate::base::text::distinct;
use crate::error::{Context, Result};
use crate::gpu::SAMPLE_TIME;
use crate::ops::Problem;
use crate::ops::data::{self, Blocks, Data, Inputs, Weights};
use crate::ops::reference::Reference;
use crate::runner::{Device, Loaded, Origin, PlainRead, Purpose, Runner, Stop};
use crate::verify::{self, Failure, Standard, Tolerances};

/// As a share of the speed of a plain read of the same bytes, in percent. A cache can explain the first, and nothing the second.
const DOUBTFUL_SPEED: f64 = 150.0;
const IMPOSSIBLE_SPEED: f64 = 1000.0;
/// Bounds the memory that operands hold: a group of experts has hundreds of megabytes of weights.
const GROUPS_AT_ONCE: usize = 8;

pub struct Bench<'a> {
    /// Where the ceiling is measured.
    pub device: Option<&'a Device>,
    pub cases: Vec<(&'a dyn Runner, Problem)>,
    pub against: Option<&'a Against<'a>>,
    pub tolerances: Tolerances,
    pub sampler: Sampler<'a>,
    pub monitor: &'a dyn Monitor,
    pub keep: Keep<'a>,
}

/// The speed of the fastest plain read, and which that is.
#[derive(Clone, Copy)]
struct Ceiling {
    gb_s: f64,
    spread_percent: f64,
    read: usize,
}

/// By the bytes moved.
type Ceilings = HashMap<usize, Ceiling>;

/// Cases that differ only in their kernel, tokens and activations, and so share their weights.
type Group<'a> = [(&'a dyn Runner, Problem)];
type Operands = (Data, Reference);

impl Bench<'_> {
    pub fn keys(&self) -> Vec<Key> {
        self.cases.iter().map(|(runner, problem)| key(*runner, problem)).collect()
    }

    /// How a result of each case will describe its device.
    pub fn devices(&self) -> Vec<Option<String>> {
        self.cases.iter().map(|(runner, _)| self.device_of(*runner)).collect()
    }

    fn device_of(&self, runner: &dyn Runner) -> Option<String> {
        let adapter = &runner.about().adapter;
        self.device.is_none_or(|device| device.gpu.info != *adapter).then(|| adapter.describe())
    }

    /// After an error, the run has what was measured until then.
    pub fn add_to(&self, run: &mut Run) -> Result<()> {
        let outcome = self.time_all(run);
        run.caveats = distinct(std::mem::take(&mut run.caveats));
        self.monitor.check_interrupted().and(outcome)
    }

    fn time_all(&self, run: &mut Run) -> Result<()> {
        // Up front, so that the GPU does not idle, and slow down, between cases.
        let prepare = |(runner, problem): &(&dyn Runner, Problem)| match runner.prepare(problem) {
            Err(Stop::Fatal(error)) => Err(error.about(key(*runner, problem))),
            _ => self.monitor.check_interrupted(),
        };
        self.cases.par_iter().try_for_each(prepare)?;

        let (mut remaining, mut groups, mut ceilings) = (self.cases.clone(), Vec::new(), Ceilings::new());
        while let Some(&(_, first)) = remaining.first() {
            groups.push(Vec::from_iter(remaining.extract_if(.., |(_, problem)| problem.has_same_weights(&first))));
        }
        // The GPU waits while the right answers are worked out, so several are at once, but never while a case is timed.
        for groups in groups.chunks(rayon::current_num_threads().min(GROUPS_AT_ONCE)) {
            let operands = Vec::from_par_iter(groups.par_iter().map(|group| operands_of(group)));
            for (group, operands) in groups.iter().zip(operands) {
                operands
                    .and_then(|operands| self.time_group(group, &operands, &mut ceilings, run))
                    .with_context(|| format!("{}, {}", group[0].1.label(), group[0].1.describe_shape()))?;
                (self.keep)(run);
            }
        }
        self.device.inspect(|device| device.release());
        // Only the first call finds a runner's process running, and so its verdict goes with its last case.
        for (runner, problem) in self.cases.iter().rev() {
            if let Some(reason) = runner.finish() {
                run.results.retain(|result| result.key.kernel != runner.about().name);
                run.rejected.push(Rejected { key: key(*runner, problem), failure: Failure::because(reason) });
            }
        }
        Ok(())
    }

    fn time_group(
        &self,
        group: &Group<'_>,
        operands: &[Operands],
        ceilings: &mut Ceilings,
        run: &mut Run,
    ) -> Result<()> {
        for (alike, (data, reference)) in by_tokens(group).zip(operands) {
            let (ceiling, control) = self.ceiling(&alike[0].1, &data.weights, ceilings, run)?;
            for &(runner, problem) in alike {
                let key = key(runner, &problem);
                let is_on_device =
                    self.device.is_some_and(|device| device.gpu.info.is_same_card(&runner.about().adapter));
                let beside = if is_on_device { (ceiling, control.as_ref()) } else { (None, None) };
                let measured = self.measure((runner, &problem), (data, reference), beside, &mut run.caveats);
                // A signal may also have reached a harness, whose failure then shows nothing.
                self.monitor.check_interrupted()?;
                match measured {
                    Ok(Ok(measurement)) => self.accept(runner, measurement, run),
                    Ok(Err(failure)) => run.rejected.push(Rejected { key, failure }),
                    Err(Stop::Failed(reason)) => run.rejected.push(Rejected { key, failure: Failure::because(reason) }),
                    Err(Stop::Skipped(reason)) => run.caveats.push(format!("{key} is left out: {reason}")),
                    Err(Stop::Fatal(error)) => return Err(error),
                }
                if self.tolerances.loosens(runner, &problem, false) {
                    run.caveats
                        .push(format!("{} was checked with a wider tolerance than its own", runner.about().name));
                }
                self.monitor.advance(1);
            }
        }
        Ok(())
    }

    /// We hold the stopwatch for a shader, but others report their own times.
    fn accept(&self, runner: &dyn Runner, measurement: Measurement, run: &mut Run) {
        let (key, percent) = (measurement.key.clone(), measurement.ceiling_percent.unwrap_or(0.0));
        let times_itself = runner.about().origin != Origin::Own && !runner.about().runtime_checks;
        let doubt = format!(
            "it reports {:.1} times the speed of a plain read of its bytes; does it wait for its kernel, and go through `copies`?",
            percent / 100.0
        );
        if times_itself && percent > IMPOSSIBLE_SPEED {
            return run.rejected.push(Rejected { key, failure: Failure::because(doubt) });
        }
        if times_itself && percent > DOUBTFUL_SPEED {
            run.caveats.push(format!("{key} is in doubt: {doubt}"));
        }
        run.results.push(measurement);
    }

    /// Loads a case, and checks its results.
    fn verified<'r>(
        &self,
        (runner, problem): (&'r dyn Runner, &Problem),
        (data, reference): (&Data, &Reference),
    ) -> Result<Result<Box<dyn Loaded + 'r>, Failure>, Stop> {
        let mut tolerance = self.tolerances.for_case(problem, self.tolerances.precision_of(runner, problem), false);
        if problem.output_floats() < data::LEAST_RESULTS {
            tolerance.nmse = f64::INFINITY;
        }
        let mut case = runner.load(problem, data, Purpose::Time)?;
        Ok(verify::judge(&mut *case, Standard { problem, data, reference, tolerance })?.failure.map_or(Ok(case), Err))
    }

    /// The old version of a case, or why it cannot be timed.
    fn verified_old<'r>(
        &self,
        (old, theirs): (&'r dyn Runner, &Problem),
        (problem, shared): (&Problem, (&Data, &Reference)),
    ) -> Result<Result<Box<dyn Loaded + 'r>, String>> {
        let own = if theirs == problem { None } else { Some(with_inputs(theirs, &weights_for(theirs)?)?) };
        match self.verified((old, theirs), own.as_ref().map_or(shared, |(data, reference)| (data, reference))) {
            Ok(case) => Ok(case.map_err(|failure| failure.reasons.join("; "))),
            Err(Stop::Failed(reason) | Stop::Skipped(reason)) => Ok(Err(reason)),
            Err(Stop::Fatal(error)) => Err(error.about("the old version")),
        }
    }

    fn measure(
        &self,
        (runner, problem): (&dyn Runner, &Problem),
        operands: (&Data, &Reference),
        (ceiling_gb_s, control): (Option<f64>, Option<&PlainRead<'_>>),
        caveats: &mut Vec<String>,
    ) -> Result<Result<Measurement, Failure>, Stop> {
        let mut case = match self.verified((runner, problem), operands)? {
            Ok(case) => case,
            Err(failure) => return Ok(Err(failure)),
        };
        let blank = Measurement {
            ceiling_gb_s,
            runtime_checks: runner.about().runtime_checks,
            device: self.device_of(runner),
            ..Measurement::new(key(runner, problem), problem.operation().bytes_moved(problem))
        };
        let flop = problem.operation().flop(problem);
        if let Some(against) = self.against
            && let Some((old, theirs)) = against.case(&runner.about().name, problem)
        {
            match self.verified_old((old, &theirs), (problem, operands))? {
                Ok(mut old) => {
                    let is_interrupted = || self.monitor.check_interrupted().is_err();
                    let turns = turns::take([&mut *old, &mut *case], against.most_ratio, &is_interrupted)?;
                    let timed = Measurement { clock: turns.clock.clone(), ..blank.timed(turns.new, flop) };
                    return Ok(Ok(Measurement { turns: Some(turns), ..timed }));
                }
                Err(reason) => {
                    caveats.push(format!("{} is not compared, since its old version fails: {reason}", blank.key))
                }
            }
        }
        let control = |sample_time| match control {
            Some(read) => Ok(read.time(sample_time)?),
            None => Ok(sampling::time_host(sample_time)),
        };
        Ok(Ok(self.sampler.measure(blank, flop, || case.time(), control)?))
    }

    /// The speed of reading as many bytes as the problem moves, and that read if the sampler needs it.
    fn ceiling(
        &self,
        problem: &Problem,
        weights: &Arc<Weights>,
        ceilings: &mut Ceilings,
        run: &mut Run,
    ) -> Result<(Option<f64>, Option<PlainRead<'_>>)> {
        let (Some(device), bytes) = (self.device, problem.operation().bytes_moved(problem)) else {
            return Ok((None, None));
        };
        let known = ceilings.get(&bytes).copied();
        if known.is_some() && !self.sampler.is_thorough() {
            return Ok((known.map(|ceiling| ceiling.gb_s), None));
        }
        let mut reads = device.plain_reads(problem, weights)?;
        let best = match known {
            Some(known) => known,
            None => fastest(&reads, bytes)?,
        };
        ceilings.insert(bytes, best);
        run.add_ceiling(best.gb_s, best.spread_percent);
        Ok((Some(best.gb_s), Some(reads.swap_remove(best.read))))
    }
}

fn by_tokens<'a, 'r>(group: &'a Group<'r>) -> impl Iterator<Item = &'a Group<'r>> {
    group.chunk_by(|a, b| a.1.counts().batch == b.1.counts().batch)
}

/// For each number of tokens.
fn operands_of(group: &Group<'_>) -> Result<Vec<Operands>> {
    let weights = weights_for(&group[0].1)?;
    Vec::from_iter(by_tokens(group)).par_iter().map(|alike| with_inputs(&alike[0].1, &weights)).collect()
}

fn weights_for(problem: &Problem) -> Result<Arc<Weights>> {
    data::weights(&mut Rng::with_seed(1), problem, Blocks::Arbitrary)
}

fn with_inputs(problem: &Problem, weights: &Arc<Weights>) -> Result<Operands> {
    let data = data::with_inputs(&mut Rng::with_seed(2), problem, Arc::clone(weights), Inputs::ToTime)?;
    let reference = problem.operation().reference(problem, &data)?;
    Ok((data, reference))
}

fn fastest(reads: &[PlainRead<'_>], bytes: usize) -> Result<Ceiling> {
    let mut best = Ceiling { gb_s: 0.0, spread_percent: 0.0, read: 0 };
    for (read, job) in reads.iter().enumerate() {
        let time = sampling::settled(|| job.time(SAMPLE_TIME))?;
        let gb_s = bytes as f64 / time.median / 1e3;
        if gb_s > best.gb_s {
            best = Ceiling { gb_s, spread_percent: time.spread_percent, read };
        }
    }
    Ok(best)
}

fn key(runner: &dyn Runner, problem: &Problem) -> Key {
    Key::of(&runner.about().name, problem)
}

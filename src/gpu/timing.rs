//! Timing a job on the GPU.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::bound::record;
use super::{BoundKernel, Gpu, GpuError};

/// An idle GPU lowers its clock within seconds, and needs up to 0.4 s of work to raise it again.
const FULL_WARM_UP: Duration = Duration::from_millis(600);
const LEAST_WARM_UP: Duration = Duration::from_millis(20);
/// A sample is one pass of many dispatches, since a lone dispatch reads a quarter too long.
pub const SAMPLE_TIME: Duration = Duration::from_millis(2);
const MOST_ROUNDS: usize = 256;
/// Of one job's turn beside another's: longer than a scheduler's slice, and short beside most changes of load.
const TURN_TIME: Duration = Duration::from_millis(10);

pub fn warm_up_time(idle: Duration) -> Duration {
    (idle / 4).clamp(LEAST_WARM_UP, FULL_WARM_UP)
}

pub struct Stopwatch {
    /// Until they are seen to be absurd, or the wall clock is asked for.
    pub uses_timestamps: bool,
    samples: usize,
    last_busy: Option<Instant>,
}

/// A job, and which copy of its weights comes next.
struct Rotation<'a> {
    job: &'a BoundKernel<'a>,
    next: usize,
}

/// What a job that takes turns with another keeps from one turn to the next.
#[derive(Default)]
pub struct Turn {
    next: usize,
    fastest_round: Option<Duration>,
}

impl Stopwatch {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            uses_timestamps: gpu.info.timestamps,
            samples: if gpu.info.is_software() { 7 } else { 15 },
            last_busy: None,
        }
    }

    /// Samples of the microseconds that one round of the job takes, and the rounds in each. A sample takes about
    /// `sample_time`, unless a few rounds take longer.
    pub fn time(&mut self, job: &BoundKernel<'_>, sample_time: Duration) -> Result<(Vec<f64>, usize), GpuError> {
        let mut rotation = Rotation { job, next: 0 };
        let samples = job.gpu.guarded(|| {
            let rounds = self.warm_up(&mut rotation, sample_time)?;
            if self.uses_timestamps {
                match rotation.by_timestamps(rounds, self.samples)? {
                    Some(samples) => return Ok((samples, rounds)),
                    None => self.uses_timestamps = false,
                }
            }
            let mut sample = |_| Ok(rotation.run(rounds)?.as_secs_f64() * 1e6 / rounds as f64);
            Ok(((0..self.samples).map(&mut sample).collect::<Result<_, GpuError>>()?, rounds))
        });
        self.last_busy = Some(Instant::now());
        samples
    }

    /// The microseconds that one round of the job takes, from one short sample.
    pub fn take_turn(&mut self, job: &BoundKernel<'_>, turn: &mut Turn) -> Result<f64, GpuError> {
        let mut rotation = Rotation { job, next: turn.next };
        let sample = job.gpu.guarded(|| {
            let rounds = match turn.fastest_round {
                Some(round) => (TURN_TIME.div_duration_f64(round) as usize).clamp(1, MOST_ROUNDS),
                None => self.warm_up(&mut rotation, TURN_TIME)?,
            };
            let started = Instant::now();
            let by_timestamps = if self.uses_timestamps { rotation.by_timestamps(rounds, 1)? } else { None };
            let sample = match by_timestamps {
                Some(samples) => samples[0],
                None => {
                    self.uses_timestamps = false;
                    rotation.run(rounds)?.as_secs_f64() * 1e6 / rounds as f64
                }
            };
            // By the fastest, so that a moment's load does not shorten all later turns.
            let round = started.elapsed() / rounds as u32;
            turn.fastest_round = Some(turn.fastest_round.map_or(round, |fastest| fastest.min(round)));
            Ok(sample)
        });
        (turn.next, self.last_busy) = (rotation.next, Some(Instant::now()));
        sample
    }

    /// Works for longer the longer the GPU has been idle, and returns how many rounds make a sample.
    fn warm_up(&self, rotation: &mut Rotation<'_>, sample_time: Duration) -> Result<usize, GpuError> {
        let idle = self.last_busy.map_or(Duration::MAX, |since| since.elapsed());
        let duration = if rotation.job.gpu.info.is_software() { LEAST_WARM_UP } else { warm_up_time(idle) };
        let (started, mut rounds) = (Instant::now(), 1);
        loop {
            let round_time = rotation.run(rounds)?.as_secs_f64() / rounds as f64;
            let least = if round_time < 5e-3 { 16 } else { 1 };
            rounds = ((sample_time.as_secs_f64() / round_time) as usize).clamp(least, MOST_ROUNDS);
            if started.elapsed() >= duration {
                return Ok(rounds);
            }
        }
    }
}

impl Rotation<'_> {
    fn submit(
        &mut self,
        rounds: usize,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> super::device::Submission {
        let all = &self.job.rounds;
        let first = self.next;
        self.next = (first + rounds) % all.len();
        self.job.gpu.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            record(&mut pass, all.iter().cycle().skip(first).take(rounds).flatten());
        })
    }

    fn run(&mut self, rounds: usize) -> Result<Duration, GpuError> {
        let started = Instant::now();
        self.job.gpu.wait(self.submit(rounds, None))?;
        Ok(started.elapsed())
    }

    fn by_timestamps(&mut self, rounds: usize, samples: usize) -> Result<Option<Vec<f64>>, GpuError> {
        let (gpu, count) = (self.job.gpu, 2 * samples as u32);
        let query_set = &gpu.device.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count,
        });
        let started = Instant::now();
        let mut last = None;
        for start in (0..count).step_by(2) {
            let writes = wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(start),
                end_of_pass_write_index: Some(start + 1),
            };
            last = self.submit(rounds, Some(writes));
        }
        gpu.wait(last)?;
        let wall_us = started.elapsed().as_secs_f64() * 1e6;

        // On macOS, timestamps resolved before their work has finished are zero.
        let resolved = gpu.buffer_for(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC, 8 * count as usize);
        gpu.submit(|encoder| encoder.resolve_query_set(query_set, 0..count, &resolved, 0));
        let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&gpu.read(&resolved)?);
        let spans = plausible_spans(&ticks, f64::from(gpu.queue.get_timestamp_period()) / 1e3, wall_us);
        Ok(spans.map(|spans| spans.into_iter().map(|span| span / rounds as f64).collect()))
    }
}

/// The microseconds between pairs of timestamps, without those that run backwards. None if most do,
/// or if they cannot be squared with the time that all of them took by the wall clock.
fn plausible_spans(ticks: &[u64], tick_us: f64, wall_us: f64) -> Option<Vec<f64>> {
    let pairs = ticks.as_chunks().0;
    let spans: Vec<_> =
        pairs.iter().filter(|[start, end]| end > start).map(|[start, end]| (end - start) as f64 * tick_us).collect();
    // Recording a dispatch can take the CPU many times as long as a tiny one takes the GPU.
    let agrees = (wall_us / 100.0..=wall_us * 1.05).contains(&spans.iter().sum::<f64>());
    (2 * spans.len() > pairs.len() && agrees).then_some(spans)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_timestamps_are_not_believed() {
        assert_eq!(plausible_spans(&[0, 10, 30, 20, 40, 52], 1.0, 50.0), Some(vec![10.0, 12.0]));
        assert_eq!(plausible_spans(&[0; 6], 1.0, 50.0), None);
        assert_eq!(plausible_spans(&[0, 10, 10, 20], 40.0, 50.0), None, "longer than the wall clock saw");
        assert_eq!(plausible_spans(&[0, 1, 2, 3], 1e-3, 50.0), None, "only the submission was timed");
    }
}

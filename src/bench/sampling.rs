//! Taking samples of one case until there are enough.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::gate::{Gate, Outcome};
use super::measurement::Measurement;
use super::stats::{LEAST_SAMPLES, Summary, is_noisy};
use crate::runner::Timing;

/// A slowdown must last this many rounds, in case something else had the device for a moment.
const ROUNDS_TO_FAIL: usize = 4;
/// For a figure that stays noisy.
const NOISY_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 12;
const MOST_TIME: Duration = Duration::from_secs(30);
/// A baseline with this standard error leaves most of a limit of 5% to the runs that it will judge.
const BASELINE_ERROR: f64 = 0.005;
const HOST_SAMPLES: usize = 7;

#[derive(Clone, Copy, Default)]
pub struct Sampler<'a> {
    pub gate: Option<&'a Gate>,
    /// Whether the run is saved, and so may be a baseline.
    pub is_kept: bool,
}

impl Sampler<'_> {
    /// Whether each round is followed by one of a control: fixed work, whose time shows how busy the machine is.
    pub fn is_thorough(&self) -> bool {
        self.gate.is_some() || self.is_kept
    }

    /// Fills in `blank`'s times. `control` is given the time that each of its samples should take.
    pub fn measure<E>(
        &self,
        blank: Measurement,
        flop: Option<f64>,
        mut round: impl FnMut() -> Result<Timing, E>,
        control: impl Fn(Duration) -> Result<Vec<f64>, E>,
    ) -> Result<Measurement, E> {
        let (started, mut samples, mut controls, mut rounds) = (Instant::now(), Vec::new(), Vec::new(), 0);
        loop {
            let timing = round()?;
            samples.extend(timing.samples);
            if self.is_thorough() {
                controls.extend(control(timing.sample_time)?);
            }
            let control = (!controls.is_empty()).then(|| Summary::of(&controls));
            let measurement =
                Measurement { clock: timing.clock, control, ..blank.clone() }.timed(Summary::of(&samples), flop);
            rounds += 1;
            let is_enough = match self.gate.and_then(|gate| gate.change(&measurement)).map(|change| change.outcome) {
                Some(Outcome::Slower) => rounds >= ROUNDS_TO_FAIL,
                Some(Outcome::TooNoisy) => false,
                Some(Outcome::Passed) | None => !self.is_kept || measurement.time().error() <= BASELINE_ERROR,
            };
            let may_settle = measurement.is_noisy() && rounds < NOISY_ROUNDS && started.elapsed() < MOST_TIME;
            let is_enough = is_enough && samples.len() >= LEAST_SAMPLES && !may_settle;
            if is_enough || rounds == MOST_ROUNDS || rounds >= ROUNDS_TO_FAIL && started.elapsed() > MOST_TIME {
                return Ok(measurement);
            }
        }
    }
}

/// Of one round of samples or, while they are noisy, of a few.
pub fn settled<E>(mut round: impl FnMut() -> Result<Vec<f64>, E>) -> Result<Summary, E> {
    let mut samples = round()?;
    for _ in 1..NOISY_ROUNDS {
        if is_noisy(Summary::of(&samples).spread_percent) {
            samples.extend(round()?);
        }
    }
    Ok(Summary::of(&samples))
}

/// Microseconds for each of so many runs on the host, after one that warms its caches.
pub fn time_runs<T, E>(count: usize, mut work: impl FnMut() -> Result<T, E>) -> Result<Vec<f64>, E> {
    work()?;
    let sample = |_| {
        let started = Instant::now();
        black_box(work()?);
        Ok(1e6 * started.elapsed().as_secs_f64())
    };
    (0..count).map(sample).collect()
}

/// The control for what does not run on our adapter: the microseconds for every core to hash a megabyte.
pub fn time_host(sample_time: Duration) -> Vec<f64> {
    let (bytes, sample_time) = (vec![1; 1 << 16], sample_time.min(Duration::from_millis(100)));
    let on_one_core = |_: rayon::BroadcastContext<'_>| {
        let (started, mut megabytes) = (Instant::now(), 0.0);
        while megabytes == 0.0 || started.elapsed() < sample_time {
            black_box(xxhash_rust::xxh3::xxh3_64(black_box(&bytes)));
            megabytes += bytes.len() as f64 / 1e6;
        }
        megabytes
    };
    let sample = |_| {
        let (started, megabytes) = (Instant::now(), rayon::broadcast(on_one_core));
        started.elapsed().as_secs_f64() * 1e6 / megabytes.into_iter().fold(f64::MAX, f64::min)
    };
    (0..HOST_SAMPLES).map(sample).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is made of rounds of seven samples, each spread evenly over so many percent.
    fn sampled(widths: &[f64]) -> (usize, bool) {
        let mut widths = widths.iter();
        let round = || {
            let width = widths.next().ok_or(())?;
            let samples = (0..7).map(|index| 100.0 + width * (f64::from(index) / 6.0 - 0.5)).collect();
            Ok::<_, ()>(Timing { samples, sample_time: Duration::ZERO, clock: String::new() })
        };
        let result = Sampler::default().measure(Measurement::default(), None, round, |_| Ok(Vec::new())).unwrap();
        (result.samples, result.is_noisy())
    }

    #[test]
    fn a_noisy_case_is_sampled_again_and_keeps_all_its_samples() {
        assert_eq!(sampled(&[5.0]), (7, false));
        assert_eq!(sampled(&[80.0, 5.0]), (14, false));
        assert_eq!(sampled(&[80.0, 80.0, 80.0]), (21, true));
    }
}

//! Timing two versions of a kernel in turns, so that whatever else the machine is doing slows both alike.
//!
//! Each pair of turns gives a ratio. The verdict is a sign test on those, which assumes nothing about the shape of the noise.

use std::time::{Duration, Instant};

use super::stats::{Outcome, Summary, median};
use crate::error::error;
use crate::runner::{Loaded, Stop};

/// By how many standard deviations the count of pairs on one side of the limit must pass half of them. They are above the
/// usual two and three because the count is looked at several times.
const DEVIATIONS_TO_PASS: f64 = 2.5;
const DEVIATIONS_TO_FAIL: f64 = 3.3;
/// The pairs before the first look. Each later look has half as many again.
const LEAST_PAIRS: usize = 12;
const MOST_TIME: Duration = Duration::from_secs(30);
/// However slow a kernel is, it gets enough pairs to fail.
const PAIRS_TO_FAIL: usize = 18;

#[derive(Clone, Debug)]
pub struct Turns {
    pub old: Summary,
    pub new: Summary,
    /// Of the new time to the old, in each pair.
    pub ratio: Summary,
    pub outcome: Outcome,
    pub clock: String,
}

/// The old version comes first. They go on until it is clear on which side of `most_ratio` they are, or the time is up.
pub fn take<'a>(
    versions: [&mut (dyn Loaded + 'a); 2],
    most_ratio: f64,
    is_interrupted: &dyn Fn() -> bool,
) -> Result<Turns, Stop> {
    let (started, mut times, mut next_look) = (Instant::now(), [Vec::new(), Vec::new()], LEAST_PAIRS);
    let (mut ratios, mut clock) = (Vec::new(), String::new());
    loop {
        // Each goes first as often as the other, in case going first helps.
        for order in [[0, 1], [1, 0]] {
            for index in order {
                let timing = versions[index].take_turn().map_err(|stop| match index {
                    0 => Stop::Fatal(error!(Invalid, "the old version: {}", stop.into_reason())),
                    _ => stop,
                })?;
                times[index].push(median(timing.samples));
                clock = timing.clock;
            }
            ratios.push(times[1][ratios.len()] / times[0][ratios.len()]);
        }
        let is_over = is_interrupted() || ratios.len() >= PAIRS_TO_FAIL && started.elapsed() > MOST_TIME;
        if ratios.len() >= next_look || is_over {
            let outcome = sign_test(&ratios, most_ratio);
            if outcome != Outcome::TooNoisy || is_over {
                let [old, new] = times.map(|times| Summary::of(&times));
                return Ok(Turns { old, new, ratio: Summary::of(&ratios), outcome, clock });
            }
            next_look += next_look / 2;
        }
    }
}

fn sign_test(ratios: &[f64], most_ratio: f64) -> Outcome {
    let (pairs, within) = (ratios.len() as f64, ratios.iter().filter(|&&ratio| ratio <= most_ratio).count() as f64);
    // With the correction for continuity.
    let deviations = |count: f64| (count - 0.5 - pairs / 2.0) / (pairs.sqrt() / 2.0);
    if deviations(within) >= DEVIATIONS_TO_PASS {
        Outcome::Passed
    } else if deviations(pairs - within) >= DEVIATIONS_TO_FAIL {
        Outcome::Slower
    } else {
        Outcome::TooNoisy
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use fastrand::Rng;

    use super::*;
    use crate::ops::output::Output;
    use crate::runner::Timing;

    /// A kernel on a machine whose load drifts, and which now and then takes the device away for a while.
    struct Loaded<'a>(f64, &'a RefCell<(Rng, f64)>);

    impl crate::runner::Loaded for Loaded<'_> {
        fn run(&mut self) -> Result<Output, Stop> {
            unreachable!("it is only timed")
        }

        fn time(&mut self) -> Result<Timing, Stop> {
            let (rng, load) = &mut *self.1.borrow_mut();
            *load = if rng.u8(..20) == 0 { 1.0 + 3.0 * rng.f64() } else { *load };
            let stall = if rng.u8(..4) == 0 { 1.0 + 5.0 * rng.f64() } else { 1.0 + 0.1 * rng.f64() };
            Ok(Timing { samples: vec![self.0 * *load * stall], sample_time: Duration::ZERO, clock: String::new() })
        }
    }

    #[test]
    fn a_load_that_changes_fourfold_gives_no_wrong_verdict() {
        for seed in 0..200 {
            let machine = &RefCell::new((Rng::with_seed(seed), 1.0));
            for (new, expected) in [(100.0, Outcome::Passed), (115.0, Outcome::Slower), (60.0, Outcome::Passed)] {
                let turns = take([&mut Loaded(100.0, machine), &mut Loaded(new, machine)], 1.05, &|| false);
                assert_eq!(turns.ok().map(|turns| turns.outcome), Some(expected), "seed {seed}, {new}");
            }
        }
    }
}

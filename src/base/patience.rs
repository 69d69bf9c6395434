//! Waiting for work that may never end: a build, a harness, a driver, an interpreted shader.

use std::time::{Duration, Instant};

use crate::error::always_of_kind;

/// How often a wait looks for an interruption.
const SLICE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub is_interrupted: fn() -> bool,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum GaveUp {
    #[error("it did not finish in {} s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("interrupted")]
    Interrupted,
}

impl Patience {
    pub const ENDLESS: Self = Self { timeout: Duration::MAX, is_interrupted: || false };

    pub fn check(self, started: Instant) -> Result<(), GaveUp> {
        if (self.is_interrupted)() {
            Err(GaveUp::Interrupted)
        } else if started.elapsed() >= self.timeout {
            Err(GaveUp::TimedOut(self.timeout))
        } else {
            Ok(())
        }
    }

    /// Calls `poll` until it gives something. It should wait for that, but for no longer than it is told.
    pub fn wait<T>(self, mut poll: impl FnMut(Duration) -> Option<T>) -> Result<T, GaveUp> {
        let started = Instant::now();
        loop {
            if let Some(result) = poll(SLICE) {
                return Ok(result);
            }
            self.check(started)?;
        }
    }
}

always_of_kind!(Invalid: GaveUp);

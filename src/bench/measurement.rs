//! The time of one case, as it is saved. A new field needs `#[serde(default)]`.

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::stats::{Summary, is_noisy};
use super::turns::Turns;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub key: Key,
    /// The weights' bytes; for `dequant`, those written as well.
    pub bytes: u64,
    pub median_us: f64,
    pub spread_percent: f64,
    pub gb_s: f64,
    /// The plain read speed at this size, and the share of it reached.
    pub ceiling_gb_s: Option<f64>,
    pub ceiling_percent: Option<f64>,
    /// Whether wgpu's bounds and loop checks were on: they are for users' kernels, and not for ours.
    pub runtime_checks: bool,
    #[serde(default)]
    pub tflop_s: Option<f64>,
    #[serde(default = "fewest_samples")]
    pub samples: usize,
    /// Empty if it is not recorded.
    #[serde(default)]
    pub clock: String,
    /// How its runner describes the device, if not as the run's adapter.
    #[serde(default)]
    pub device: Option<String>,
    /// Fixed work that was timed in turns with it.
    #[serde(default)]
    pub control: Option<Summary>,
    /// How it did beside its old version, if they were timed in turns.
    #[serde(skip)]
    pub turns: Option<Turns>,
}

/// The default for a file with no `samples`.
fn fewest_samples() -> usize {
    7
}

impl Measurement {
    pub(super) fn new(key: Key, bytes: usize) -> Self {
        Self { key, bytes: bytes as u64, ..Self::default() }
    }

    pub(super) fn timed(self, time: Summary, flop: Option<f64>) -> Self {
        let gb_s = self.bytes as f64 / time.median / 1e3;
        Self {
            median_us: time.median,
            spread_percent: time.spread_percent,
            samples: time.samples,
            gb_s,
            ceiling_percent: self.ceiling_gb_s.map(|ceiling| 100.0 * gb_s / ceiling),
            tflop_s: flop.map(|flop| flop / time.median / 1e6),
            ..self
        }
    }

    pub fn time(&self) -> Summary {
        Summary { median: self.median_us, spread_percent: self.spread_percent, samples: self.samples }
    }

    pub fn is_noisy(&self) -> bool {
        is_noisy(self.spread_percent)
    }

    /// Where none was timed, the plain read of the ceiling is the same work.
    pub(super) fn control(&self) -> Option<Summary> {
        let read = |gb_s: f64| Summary { median: self.bytes as f64 / gb_s / 1e3, ..self.time() };
        self.control.or(self.ceiling_gb_s.map(read))
    }
}

//! A whole model's speed, as it is saved.

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::measurement::Measurement;
use super::stats::{Summary, is_noisy};
use super::usage::Usage;

/// One of llama-bench's tests of a whole model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Speed {
    pub model: String,
    /// Of its tensors; 0 if that is not recorded.
    pub model_bytes: u64,
    /// Whether qtool made it up, with random weights.
    pub generated: bool,
    /// `qtool`, or one that starts with `llama`.
    pub runtime: String,
    /// As `pp512` or `tg128`.
    pub test: String,
    /// The tokens before it.
    pub context: u64,
    pub cache_type_k: String,
    pub cache_type_v: String,
    pub tokens_s: f64,
    pub spread_percent: f64,
    pub samples: usize,
    /// How the runtime ran it.
    pub path: String,
    /// For generating: what a token reads, the speed of a plain read, and the share of that reached.
    pub bytes: u64,
    pub ceiling_gb_s: Option<f64>,
    pub ceiling_percent: Option<f64>,
    pub parts: Vec<PartTime>,
    #[serde(flatten)]
    pub usage: Usage,
    pub tokens_j: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartTime {
    pub name: String,
    /// Of the time of all the parts.
    pub percent: f64,
}

impl Speed {
    /// `time` is for each token.
    pub(super) fn timed(self, time: Summary) -> Self {
        let tokens_s = 1e6 / time.median;
        let tokens_j = self.usage.watts.map(|watts| tokens_s / watts);
        Self { tokens_s, tokens_j, spread_percent: time.spread_percent, samples: time.samples, ..self }
    }

    /// Only generating has one.
    pub(super) fn set_ceiling(&mut self, gb_s: Option<f64>) {
        self.ceiling_gb_s = gb_s.filter(|_| self.bytes > 0);
        self.ceiling_percent = self.ceiling_gb_s.map(|gb_s| 100.0 * self.bytes as f64 * self.tokens_s / (1e9 * gb_s));
    }

    pub fn is_noisy(&self) -> bool {
        is_noisy(self.spread_percent)
    }

    /// None if it is a test of generating.
    pub fn prompt_tokens(&self) -> Option<u32> {
        self.test.strip_prefix("pp")?.parse().ok()
    }

    /// In whatever runtime. Two files may have one name.
    pub fn is_same_work(&self, other: &Self) -> bool {
        let sizes = [self.model_bytes, other.model_bytes];
        self.key().is_same_problem(&other.key()) && (sizes[0] == sizes[1] || sizes.contains(&0))
    }

    /// No kernel's has no columns.
    pub fn key(&self) -> Key {
        Key {
            kernel: self.runtime.clone(),
            op: self.test.clone(),
            format: format!("{}/{}", self.cache_type_k, self.cache_type_v),
            rows: self.context,
            detail: self.model.clone(),
            ..Key::default()
        }
    }

    /// As the gate and the CSV take it.
    pub fn as_measurement(&self) -> Measurement {
        let time = Summary { median: 1e6 / self.tokens_s, spread_percent: self.spread_percent, samples: self.samples };
        let blank =
            Measurement { ceiling_gb_s: self.ceiling_gb_s, ..Measurement::new(self.key(), self.bytes as usize) };
        Measurement { clock: "wall clock".into(), ..blank.timed(time, None) }
    }
}

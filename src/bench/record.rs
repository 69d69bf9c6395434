//! A run's results: what `--json` prints, `--save` writes, and `--baseline` and `--compare` read.
//!
//! Saved files must open in every later release. So ops and formats are kept as plain text, and a
//! new field needs `#[serde(default)]`.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::logit_check::LogitCheck;
use super::stats::Summary;
use super::turns::Turns;
use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure};
use crate::gpu::adapter::AdapterInfo;
use crate::ops::Problem;
use crate::verify::Failure;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub qtool_version: String,
    /// As 2026-01-31, in UTC.
    #[serde(default)]
    pub date: Option<String>,
    /// For `--cpu`, the CPU, with its instruction set as the backend.
    pub adapter: AdapterInfo,
    pub cpu: String,
    pub os: String,
    /// `gpu timestamps`, `wall clock` or, with no adapter, the harness's clock.
    pub timing: String,
    /// The fastest plain read of the run.
    pub ceiling_gb_s: Option<f64>,
    /// The time of a dispatch that does next to nothing.
    pub launch_us: Option<f64>,
    pub model: Option<ModelBound>,
    #[serde(default)]
    pub estimate: Option<Estimate>,
    /// A whole model's speeds, and how its logits compared with the CPU's.
    #[serde(default)]
    pub measured: Vec<Speed>,
    #[serde(default)]
    pub logit_check: Option<LogitCheck>,
    pub results: Vec<Measurement>,
    /// The cases that were wrong, and so not timed.
    #[serde(default)]
    pub rejected: Vec<Rejected>,
    /// What was left out or overridden, and what is in doubt.
    #[serde(default)]
    pub caveats: Vec<String>,
    /// Why it ended early, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
}

/// A kernel that gave wrong results, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejected {
    #[serde(rename = "case")]
    pub key: Key,
    pub failure: Failure,
}

/// One of llama-bench's tests of a whole model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Speed {
    pub model: String,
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
        let ceiling_percent = self.ceiling_gb_s.map(|gb_s| 100.0 * self.bytes as f64 * tokens_s / (1e9 * gb_s));
        Self { tokens_s, spread_percent: time.spread_percent, samples: time.samples, ceiling_percent, ..self }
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

/// What a model's matrices alone allow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelBound {
    pub name: String,
    pub us_per_token: f64,
    pub tokens_per_second: f64,
}

/// What all of a model's ops that were timed allow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Estimate {
    pub context: usize,
    pub prompt: usize,
    pub cache: String,
    pub kernels: Vec<KernelEstimate>,
    pub left_out: Vec<String>,
    /// Why the model was not run, as a clause.
    #[serde(default)]
    pub reason: String,
}

/// None where it lacks one of the ops.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelEstimate {
    pub kernel: String,
    pub tokens_per_second: Option<f64>,
    pub prompt_tokens_per_second: Option<f64>,
}

/// What makes two measurements comparable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    /// `qtool`, the name of a user's kernel, or one that starts with `ggml`.
    pub kernel: String,
    pub op: String,
    pub format: String,
    pub rows: u64,
    pub cols: u64,
    pub tokens: u64,
    pub activations: String,
    /// The experts or heads, for an op that has them.
    #[serde(default)]
    pub detail: String,
}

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

    /// Where none was timed, the plain read of the ceiling is the same work.
    pub(super) fn control(&self) -> Option<Summary> {
        let read = |gb_s: f64| Summary { median: self.bytes as f64 / gb_s / 1e3, ..self.time() };
        self.control.or(self.ceiling_gb_s.map(read))
    }
}

/// A run, and what to call it among others.
pub struct Labelled {
    pub label: String,
    pub run: Run,
}

impl Labelled {
    /// Each is called by its file's stem, or by its whole path where two share a stem.
    pub fn load_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let label = |path: &PathBuf| {
            let is_unique = paths.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1;
            match path.file_stem() {
                Some(stem) if is_unique => stem.to_string_lossy().into_owned(),
                _ => path.to_string_lossy().into_owned(),
            }
        };
        paths.iter().map(|path| Ok(Self { label: label(path), run: Run::load(path)? })).collect()
    }
}

impl Run {
    pub(super) fn new(adapter: AdapterInfo, timing: &str, results: Vec<Measurement>) -> Self {
        Self {
            qtool_version: env!("CARGO_PKG_VERSION").into(),
            date: Some(chrono::Utc::now().date_naive().to_string()),
            adapter,
            cpu: cpu_name(),
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            timing: timing.into(),
            ceiling_gb_s: results.iter().filter_map(|result| result.ceiling_gb_s).reduce(f64::max),
            launch_us: None,
            model: None,
            estimate: None,
            measured: Vec::new(),
            logit_check: None,
            results,
            rejected: Vec::new(),
            caveats: Vec::new(),
            unfinished: None,
        }
    }

    /// One that has no results.
    pub fn ended_by(cause: &str) -> Self {
        Self { unfinished: Some(cause.into()), ..Self::new(AdapterInfo::default(), "", Vec::new()) }
    }

    /// Whether a result is of work on the run's own adapter.
    pub fn is_on_adapter(&self, result: &Measurement) -> bool {
        result.ceiling_gb_s.is_some() || result.device.as_ref().is_none_or(|device| *device == self.adapter.describe())
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.results.iter().map(|result| &result.key).chain(self.rejected.iter().map(|rejected| &rejected.key))
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = user_file::read_text(path)?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        const NOT_OURS: &str = "not a run that `qtool bench` saved";
        let json: serde_json::Value = serde_json::from_str(text).context(NOT_OURS)?;
        match json["schema"].as_u64() {
            Some(1) => {}
            Some(version) => {
                bail!(Invalid, "its schema is version {version}, and this qtool reads version 1; upgrade qtool")
            }
            None => bail!(Invalid, "{NOT_OURS}: it has no \"schema\""),
        }
        let run: Self = serde_json::from_value(json).context(NOT_OURS)?;
        for result in &run.results {
            ensure!(
                result.median_us > 0.0
                    && result.gb_s > 0.0
                    && result.spread_percent >= 0.0
                    && result.control().is_none_or(|control| control.median > 0.0 && control.spread_percent >= 0.0),
                Invalid,
                "{} has an impossible time",
                result.key
            );
        }
        for speed in &run.measured {
            let is_sound =
                speed.tokens_s > 0.0 && speed.spread_percent >= 0.0 && speed.ceiling_gb_s.is_none_or(|gb_s| gb_s > 0.0);
            ensure!(is_sound, Invalid, "{} has an impossible speed", speed.key());
        }
        Ok(run)
    }

    /// With a whole model's speeds among its results.
    pub fn flattened(&self) -> Self {
        let results = self.measured.iter().map(Speed::as_measurement).chain(self.results.iter().cloned()).collect();
        Self { results, measured: Vec::new(), ..self.clone() }
    }

    pub fn find(&self, key: &Key) -> Option<&Measurement> {
        self.results.iter().find(|result| result.key == *key)
    }

    pub fn is_cpu(&self) -> bool {
        self.adapter.kind == "cpu" && self.results.iter().all(|result| result.device.is_none())
    }
}

impl Key {
    pub(super) fn of(kernel: &str, problem: &Problem) -> Self {
        Self {
            kernel: kernel.into(),
            op: problem.op().name().into(),
            format: problem.format.name().into(),
            rows: problem.rows as u64,
            cols: problem.cols as u64,
            tokens: problem.counts().batch as u64,
            activations: problem.activations.name().into(),
            detail: problem.operation().detail(problem),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.kernel == "qtool"
    }

    pub fn is_of_whole_model(&self) -> bool {
        self.cols == 0
    }

    pub fn is_ggml(&self) -> bool {
        self.kernel.starts_with("ggml-")
    }

    /// Whether they compute the same thing, by whatever means.
    pub fn is_same_problem(&self, other: &Self) -> bool {
        *other == Self { kernel: other.kernel.clone(), activations: other.activations.clone(), ..self.clone() }
    }

    pub fn shape(&self) -> String {
        format!("{}x{}", self.rows, self.cols)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_of_whole_model() {
            let Self { kernel, op, format, rows, detail, .. } = self;
            return f.write_str(&printable(
                format!("{detail} {op} after {rows} tokens, cache {format} ({kernel})").as_bytes(),
            ));
        }
        let mut text = format!("{} {} {}", self.format, self.op, self.shape());
        if !self.detail.is_empty() {
            text += &format!(", {}", self.detail);
        }
        if self.tokens != 1 {
            text += &format!(", {} tokens", self.tokens);
        }
        if self.activations != "f32" {
            text += &format!(", {}", self.activations);
        }
        if !self.is_ours() {
            text += &format!(" ({})", self.kernel);
        }
        f.write_str(&printable(text.as_bytes()))
    }
}

pub(super) fn cpu_name() -> String {
    let brand = sysinfo::System::new().ok().and_then(|mut system| {
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        Some(system.cpus().first()?.brand().trim().to_owned())
    });
    brand.unwrap_or_else(|| "unknown CPU".into())
}

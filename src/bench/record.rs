//! A run's results: what `--json` prints, `--save` writes, and `--baseline` and `--compare` read.
//!
//! Saved files must open in every later release, so a new field needs `#[serde(default)]`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::logit_check::LogitCheck;
use super::measurement::Measurement;
use super::speed::Speed;
use super::stats::is_noisy;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure};
use crate::gpu::adapter::AdapterInfo;
use crate::verify::Failure;

/// Far beyond any real time or speed, and such that a ratio of two is finite.
const POSSIBLE: std::ops::Range<f64> = 1e-30..1e30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub qtool_version: String,
    /// What reports call it: by default, its adapter's name.
    #[serde(default)]
    pub label: String,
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
    #[serde(default)]
    pub ceiling_spread_percent: f64,
    /// How much longer fixed work took later in the run than at its start: 0 if no longer beyond doubt, and none if that is unknown.
    #[serde(default)]
    pub slowed_percent: Option<f64>,
    /// The time of a dispatch that does next to nothing.
    pub launch_us: Option<f64>,
    pub model: Option<ModelBound>,
    #[serde(default)]
    pub estimate: Option<Estimate>,
    /// Whole models' speeds, and the check of their logits that came nearest to its limit.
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

/// It is shown a run as that grows, so that being killed need not lose what was measured.
pub type Keep<'a> = &'a (dyn Fn(&Run) + Sync);

/// A kernel that gave wrong results, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejected {
    #[serde(rename = "case")]
    pub key: Key,
    pub failure: Failure,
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
    /// The greater of theirs.
    #[serde(default)]
    pub spread_percent: f64,
}

impl Run {
    pub(super) fn new(adapter: AdapterInfo, timing: &str, results: Vec<Measurement>) -> Self {
        Self {
            qtool_version: env!("CARGO_PKG_VERSION").into(),
            date: Some(chrono::Utc::now().date_naive().to_string()),
            label: adapter.name.clone(),
            adapter,
            cpu: cpu_name(),
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            timing: timing.into(),
            ceiling_gb_s: None,
            ceiling_spread_percent: 0.0,
            slowed_percent: None,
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

    /// Takes note of a plain read. Models are held to the fastest.
    pub(super) fn add_ceiling(&mut self, gb_s: f64, spread_percent: f64) {
        if self.ceiling_gb_s.is_none_or(|known| gb_s > known) {
            (self.ceiling_gb_s, self.ceiling_spread_percent) = (Some(gb_s), spread_percent);
            self.measured.iter_mut().for_each(|speed| speed.set_ceiling(Some(gb_s)));
        }
    }

    /// None if it is too noisy for a summary.
    pub fn steady_ceiling(&self) -> Option<f64> {
        self.ceiling_gb_s.filter(|_| !is_noisy(self.ceiling_spread_percent))
    }

    pub fn clock_of<'a>(&'a self, result: &'a Measurement) -> &'a str {
        if result.clock.is_empty() { &self.timing } else { &result.clock }
    }

    /// Its result for the work of another run's, if that was done by the same path and timed by the same clock.
    pub fn counterpart(&self, other: &Self, theirs: &Measurement) -> Option<&Measurement> {
        self.find(&theirs.key).filter(|ours| self.clock_of(ours) == other.clock_of(theirs))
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
        let mut run: Self = serde_json::from_value(json).context(NOT_OURS)?;
        if run.label.is_empty() {
            run.label = run.adapter.name.clone();
        }
        ensure!(run.ceiling_gb_s.is_none_or(|gb_s| POSSIBLE.contains(&gb_s)), Invalid, "it has an impossible ceiling");
        for result in &run.results {
            ensure!(
                POSSIBLE.contains(&result.median_us)
                    && POSSIBLE.contains(&result.gb_s)
                    && result.spread_percent >= 0.0
                    && result.control().is_none_or(|control| control.median > 0.0 && control.spread_percent >= 0.0),
                Invalid,
                "{} has an impossible time",
                result.key
            );
        }
        for speed in &run.measured {
            let is_sound = POSSIBLE.contains(&speed.tokens_s)
                && speed.spread_percent >= 0.0
                && speed.ceiling_gb_s.is_none_or(|gb_s| gb_s > 0.0);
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

pub(super) fn cpu_name() -> String {
    let brand = sysinfo::System::new().ok().and_then(|mut system| {
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        Some(system.cpus().first()?.brand().trim().to_owned())
    });
    brand.unwrap_or_else(|| "unknown CPU".into())
}

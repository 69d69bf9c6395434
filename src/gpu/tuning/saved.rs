//! The tunings that a search found on one card, as a file.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::rules::Tuning;
use super::sweep::Settings;
use crate::error::{Context, Result, ensure};
use crate::gpu::adapter::AdapterInfo;
use crate::ops::Problem;
use crate::user_file;

/// An entry serves problems whose rows and columns, between them, are within this factor of its own.
const FARTHEST_SHAPE: f64 = 2.0;

#[derive(Serialize, Deserialize)]
pub struct SavedTuning {
    pub schema: u32,
    pub adapter: AdapterInfo,
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub op: String,
    pub format: String,
    pub activations: String,
    pub rows: u64,
    pub cols: u64,
    pub tokens: u64,
    /// Empty where the rules are as good as anything that was tried.
    pub settings: Settings,
    pub speedup: f64,
}

impl SavedTuning {
    pub fn load(path: &Path) -> Result<Self> {
        let text = user_file::read_text(path)?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let saved: Self = serde_json::from_str(text).context("not a tuning that `qtool bench` saved")?;
        ensure!(saved.schema == 1, Invalid, "its schema is version {}, and this qtool reads version 1", saved.schema);
        let mut settings = saved.entries.iter().flat_map(|entry| &entry.settings);
        settings.try_for_each(|(name, value)| Tuning::of(32, 1).set(name, *value))?;
        Ok(saved)
    }

    /// Those of the nearest shape.
    pub fn settings_for(&self, problem: &Problem) -> Option<&Settings> {
        let kind =
            (problem.op().name(), problem.format.name(), problem.activations.name(), problem.counts().batch as u64);
        let distance = |entry: &Entry| {
            (entry.rows as f64 / problem.rows as f64).ln().abs() + (entry.cols as f64 / problem.cols as f64).ln().abs()
        };
        let alike =
            self.entries.iter().filter(|entry| (&*entry.op, &*entry.format, &*entry.activations, entry.tokens) == kind);
        let nearest = alike.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        (distance(nearest) <= FARTHEST_SHAPE.ln()).then_some(&nearest.settings)
    }
}

//! Reading a user's saved tuning, and finding its entry for a problem.

use std::path::Path;

use super::file::{Entry, SavedTuning, Settings};
use super::rules::Tuning;
use crate::error::{Context, Result, ensure};

use crate::base::user_file;
use crate::ops::Problem;

/// An entry serves problems whose rows and columns, between them, are within this factor of its own.
const FARTHEST_SHAPE: f64 = 2.0;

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
        let distance = |entry: &Entry| {
            (entry.rows as f64 / problem.rows as f64).ln().abs() + (entry.cols as f64 / problem.cols as f64).ln().abs()
        };
        let nearest = self.entries_like(problem).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        (distance(nearest) <= FARTHEST_SHAPE.ln()).then_some(&nearest.settings)
    }
}

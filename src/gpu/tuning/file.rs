//! The tunings that a search found on one card, as a file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu::adapter::AdapterInfo;
use crate::ops::Problem;

/// By the names of a tuning's fields.
pub type Settings = BTreeMap<String, usize>;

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
    /// Over the rules, or 0 if that was not recorded.
    #[serde(default)]
    pub speedup: f64,
}

impl SavedTuning {
    /// Those for the problem's op, format, activations and batch, at any rows and columns.
    pub(super) fn entries_like(&self, problem: &Problem) -> impl Iterator<Item = &Entry> {
        let kind =
            (problem.op().name(), problem.format.name(), problem.activations.name(), problem.counts().batch as u64);
        self.entries.iter().filter(move |entry| (&*entry.op, &*entry.format, &*entry.activations, entry.tokens) == kind)
    }
}

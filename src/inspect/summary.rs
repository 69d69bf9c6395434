//! A model on one screen. This reads no weights.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::format::runtime::Runtimes;
use crate::model::architecture::ARCHITECTURES;
use crate::model::role::Role;
use crate::model::{Container, Entry, Survey};
use crate::text::printable;

#[derive(Serialize)]
pub struct Summary {
    pub architecture: Option<String>,
    pub name: Option<String>,
    pub files: usize,
    pub file_bytes: u64,
    pub parameters: u64,
    pub bits_per_weight: f64,
    pub runtimes: &'static str,
    /// The largest first.
    pub by_type: Vec<Share>,
    pub by_role: Vec<Share>,
}

#[derive(Default, Serialize)]
pub struct Share {
    pub name: String,
    pub tensors: usize,
    pub weights: u64,
    pub bytes: u64,
}

impl Share {
    fn add(&mut self, entry: &Entry) {
        self.tensors += 1;
        self.weights = self.weights.saturating_add(entry.weights() as u64);
        self.bytes = self.bytes.saturating_add(entry.bytes);
    }

    pub fn bits_per_weight(&self) -> f64 {
        8.0 * self.bytes as f64 / self.weights.max(1) as f64
    }
}

impl Summary {
    pub fn of(survey: &Survey) -> Self {
        let text = |key| survey.model.metadata().text(key).map(|text| printable(text.as_bytes()));
        let mut total = Share::default();
        survey.entries.iter().for_each(|entry| total.add(entry));
        let role = |entry: &Entry| {
            if entry.is_matrix() { Role::of(&gguf_name(entry)).describe() } else { "norms and biases" }.into()
        };
        Self {
            architecture: text("general.architecture").or(text("config.model_type")),
            name: text("general.name"),
            files: survey.model.files().count(),
            file_bytes: survey.model.file_bytes(),
            parameters: total.weights,
            bits_per_weight: total.bits_per_weight(),
            runtimes: runtimes(survey),
            by_type: shares(&survey.entries, |entry| entry.type_name.clone()),
            by_role: shares(&survey.entries, role),
        }
    }
}

/// For a tensor of a checkpoint, the name that it would have in a GGUF, if qtool knows it.
pub fn gguf_name(entry: &Entry) -> String {
    let name = printable(&entry.name);
    ARCHITECTURES.iter().find_map(|architecture| architecture.gguf_name(&name)).unwrap_or(name)
}

fn runtimes(survey: &Survey) -> &'static str {
    if survey.container == Container::Safetensors && survey.problems.is_empty() {
        return "whatever reads safetensors; `qtool quantize` makes a GGUF of it";
    }
    let mut runtimes = Runtimes::UPSTREAM;
    for entry in &survey.entries {
        match entry.format {
            None => return "unknown: it has a type that qtool does not know",
            Some(format) if format.gguf_id().is_some_and(|id| entry.type_id.is_some_and(|stored| stored != id)) => {
                return "only the fork that wrote it: a type id means something else elsewhere";
            }
            Some(format) => runtimes = runtimes.and(format.runtimes),
        }
    }
    if survey.problems.is_empty() { runtimes.describe() } else { "nothing: it is damaged or incomplete" }
}

fn shares(entries: &[Entry], name_of: impl Fn(&Entry) -> String) -> Vec<Share> {
    let mut by_name = BTreeMap::<_, Share>::new();
    entries.iter().for_each(|entry| by_name.entry(name_of(entry)).or_default().add(entry));
    let mut shares: Vec<_> = by_name.into_iter().map(|(name, share)| Share { name, ..share }).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}

//! A model on one screen. This reads no weights.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::arch::{self, Role};
use crate::base::text::printable;
use crate::check::Header;
use crate::format::runtime::Runtimes;
use crate::model::{Container, Entry, Inventory, ModelError};
use crate::transform::is_equalized;

#[derive(Serialize)]
pub struct Summary {
    pub architecture: Option<String>,
    pub name: Option<String>,
    pub files: usize,
    pub file_bytes: u64,
    pub parameters: u64,
    pub bits_per_weight: f64,
    pub runtimes: &'static str,
    pub equalized: bool,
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
    /// There is a `header` for a GGUF whose tensor table is sound.
    pub fn of(inventory: &Inventory, header: Option<&Header<'_>>) -> Self {
        let text = |key| inventory.model.metadata().text(key).map(|text| printable(text.as_bytes()));
        let mut total = Share::default();
        inventory.entries.iter().for_each(|entry| total.add(entry));
        let role = |entry: &Entry| {
            if entry.is_matrix() { Role::from_name(&gguf_name(entry)).describe() } else { "norms and biases" }.into()
        };
        Self {
            architecture: text("general.architecture").or(text("config.model_type")),
            name: text("general.name"),
            files: inventory.model.files().count(),
            file_bytes: inventory.model.file_bytes(),
            parameters: total.weights,
            bits_per_weight: total.bits_per_weight(),
            runtimes: runtimes(inventory, header),
            equalized: is_equalized(inventory.model.metadata()),
            by_type: shares(&inventory.entries, |entry| entry.type_name.clone()),
            by_role: shares(&inventory.entries, role),
        }
    }
}

/// For a tensor of a checkpoint, the name that it would have in a GGUF, if qtool knows it.
pub fn gguf_name(entry: &Entry) -> String {
    let name = printable(&entry.name);
    arch::gguf_name(&name).unwrap_or(name)
}

fn runtimes(inventory: &Inventory, header: Option<&Header<'_>>) -> &'static str {
    if inventory.container == Container::Safetensors && inventory.problems.is_empty() {
        return "whatever reads safetensors; `qtool quantize` makes a GGUF of it";
    }
    if !inventory.problems.is_empty() && inventory.problems.iter().all(ModelError::is_of_ik_type) {
        return "ik_llama.cpp; not llama.cpp";
    }
    let mut runtimes = Runtimes::UPSTREAM;
    for entry in &inventory.entries {
        match entry.format {
            None => return "unknown: it has a type that qtool does not know",
            Some(format) if format.gguf_id().is_some_and(|id| entry.type_id.is_some_and(|stored| stored != id)) => {
                return "only the fork that wrote it: a type id means something else elsewhere";
            }
            Some(format) => runtimes = runtimes.and(format.runtimes),
        }
    }
    header.map_or("nothing: it is damaged or incomplete", |header| header.loads_in(runtimes))
}

fn shares(entries: &[Entry], name_of: impl Fn(&Entry) -> String) -> Vec<Share> {
    let mut by_name = BTreeMap::<_, Share>::new();
    entries.iter().for_each(|entry| by_name.entry(name_of(entry)).or_default().add(entry));
    let mut shares: Vec<_> = by_name.into_iter().map(|(name, share)| Share { name, ..share }).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}

//! What llama.cpp would reject in a model, or a user would regret, as far as its header shows.

mod architectures;
pub mod companions;
mod network;
mod runtimes;
mod settings;
mod sizes;
mod template;
mod tensors;
mod vocabulary;

use crate::arch::roles::EMBEDDING;
use crate::arch::{Network, keys};
use crate::base::text::printable;
use crate::error::ErrorKind;
use crate::model::gguf::ALIGNMENT_KEY;
use crate::model::{Metadata, Model, Value};

/// What the header of a GGUF with a sound tensor table shows. No weight is read for it.
pub struct Header<'a> {
    model: &'a Model,
    pub problems: Vec<String>,
    /// Why its tensors' names and shapes cannot be checked, if they cannot.
    pub gap: Option<String>,
    is_loose: bool,
    needs_recent_runtime: bool,
}

impl<'a> Header<'a> {
    pub fn of(model: &'a Model) -> Self {
        if let Some((fault, gap)) = companions::findings(model) {
            let problems = of_keys(model.metadata()).into_iter().chain(fault).collect();
            return Self { model, problems, gap, is_loose: false, needs_recent_runtime: false };
        }
        let is_loose = network::is_loose(model);
        // An adapter, or a vocabulary alone, names an architecture too.
        let is_a_network = !model.tensors().is_empty() && !model.is_adapter() && !is_loose;
        let network = is_a_network.then(|| Network::of(model));
        let mut problems = of_keys(model.metadata());
        problems.extend(network.as_ref().and_then(|network| network::problem(model, network)));
        if is_a_network
            && model.tensor(EMBEDDING).is_some()
            && architectures::is_in_b9222(model.metadata().architecture())
        {
            problems.extend(tensors::of_types(model));
        }
        let gap = match &network {
            _ if is_loose => Some("whether it makes a model, since it has none of its family's sizes or layers".into()),
            Some(Err(error)) if error.kind != ErrorKind::Damaged => {
                Some(format!("its tensors against its sizes, since {error}"))
            }
            _ => None,
        };
        let needs_recent_runtime =
            network.as_ref().is_some_and(|network| network::needs_recent_runtime(model, network));
        Self { model, problems, gap, is_loose, needs_recent_runtime }
    }

    /// The problems that `changed`, a copy of its model with other keys, has and this has not.
    pub fn added_in(&self, changed: &Model) -> Vec<String> {
        let mut added = Header::of(changed).problems;
        // That message has their number, and fewer is no damage.
        let has_no_more =
            || vocabulary::duplicates(changed.metadata()).len() <= vocabulary::duplicates(self.model.metadata()).len();
        let is_old = |problem: &String| {
            self.problems.contains(problem) || problem.contains(vocabulary::DUPLICATE) && has_no_more()
        };
        added.retain(|problem| !is_old(problem));
        added
    }
}

pub fn of_keys(metadata: &Metadata) -> Vec<String> {
    let mut problems = Vec::new();
    if metadata.get(ALIGNMENT_KEY).is_some_and(|value| !matches!(value, Value::U32(bytes) if bytes.is_power_of_two())) {
        problems.push(format!("{ALIGNMENT_KEY} must be a u32 and a power of two for llama.cpp"));
    }
    for (key, value) in metadata.iter() {
        if matches!(value, Value::Array(array) if matches!(array.iter().next(), Some(Value::Array(_)))) {
            problems.push(format!("key {} is an array of arrays, which llama.cpp refuses", printable(key)));
        }
    }
    problems.extend(keys::mistyped(metadata).map(|(key, value, expected)| {
        let key = printable(key.as_bytes());
        format!("key {key} is {}, and llama.cpp reads it as {}", value.describe_type(), expected.describe())
    }));
    problems.extend(settings::problems(metadata));
    problems.extend(template::problem(metadata));
    problems.extend(vocabulary::problems(metadata));
    problems
}

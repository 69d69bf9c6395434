//! What llama.cpp would reject in a model, or a user would regret, as far as its header shows.

mod network;
mod runtimes;
mod vocabulary;

use crate::arch::{Network, keys};
use crate::error::ErrorKind;
use crate::model::gguf::ALIGNMENT_KEY;
use crate::model::{Metadata, Model, Value};
use crate::text::printable;

/// What the header of a GGUF with a sound tensor table shows. No weight is read for it.
pub struct Header<'a> {
    model: &'a Model,
    pub problems: Vec<String>,
    /// Why its tensors' names and shapes cannot be checked, if they cannot.
    pub gap: Option<String>,
    is_loose: bool,
    has_only_sliding_windows: bool,
}

impl<'a> Header<'a> {
    pub fn of(model: &'a Model) -> Self {
        let is_loose = network::is_loose(model);
        // An adapter, or a vocabulary alone, names an architecture too.
        let is_a_network = !model.tensors().is_empty() && !model.is_adapter() && !is_loose;
        let network = is_a_network.then(|| Network::of(model));
        let mut problems = of_keys(model.metadata());
        problems.extend(network.as_ref().and_then(|network| network::problem(model, network)));
        let gap = match &network {
            _ if is_loose => Some("whether it makes a model, since it has none of its family's sizes or layers".into()),
            Some(Err(error)) if error.kind != ErrorKind::Damaged => {
                Some(format!("its tensors against its sizes, since {error}"))
            }
            _ => None,
        };
        let has_only_sliding_windows =
            matches!(&network, Some(Ok(network)) if network::has_only_sliding_windows(network));
        Self { model, problems, gap, is_loose, has_only_sliding_windows }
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
    let scaling = format!("{}.rope.scaling.type", metadata.architecture());
    if metadata.text(&scaling).is_some_and(|kind| !["none", "linear", "yarn", "longrope"].contains(&kind)) {
        problems.push(format!("{} is of a kind that llama.cpp does not know", printable(scaling.as_bytes())));
    }
    problems.extend(vocabulary::problems(metadata));
    problems
}

//! What llama.cpp would reject in a model, or a user would regret, as far as its header shows.

mod network;
mod runtimes;
mod vocabulary;

pub use network::gap;

use crate::arch::keys;
use crate::format::runtime::Runtimes;
use crate::model::gguf::ALIGNMENT_KEY;
use crate::model::{Metadata, Model, Value};
use crate::text::printable;

/// Of a GGUF whose tensor table is sound. It reads no weights.
pub fn of_header(model: &Model) -> Vec<String> {
    let mut problems = of_keys(model.metadata());
    problems.extend(network::problem(model));
    problems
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

/// A few words to follow "Loads in". `by_types` are the runtimes that have all its types.
pub fn loads_in(model: &Model, by_types: Runtimes) -> &'static str {
    runtimes::describe(model, by_types, || of_header(model).is_empty())
}

//! What llama.cpp would reject in a model, or a user would regret, as far as its header shows.

mod vocabulary;

use crate::arch::roles::EMBEDDING;
use crate::arch::{Network, keys};
use crate::error::ErrorKind;
use crate::model::gguf::ALIGNMENT_KEY;
use crate::model::{Array, Metadata, Model, Value};
use crate::text::printable;

/// Of a GGUF whose tensor table is sound. It reads no weights.
pub fn of_header(model: &Model) -> Vec<String> {
    let mut problems = of_keys(model.metadata());
    problems.extend(of_network(model));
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
    problems.extend(vocabulary::problems(metadata));
    problems
}

/// Why its tensors' names and shapes cannot be checked, if they cannot.
pub fn gap(model: &Model) -> Option<String> {
    let error =
        is_a_network(model).then(|| Network::of(model).err())?.filter(|error| error.kind != ErrorKind::Damaged)?;
    Some(format!("its tensors against its sizes, since {error}"))
}

/// An adapter, or a vocabulary alone, names an architecture too.
fn is_a_network(model: &Model) -> bool {
    !model.tensors().is_empty() && !model.is_adapter()
}

/// A tensor or a size that is missing or wrong, as far as qtool knows the model's family.
fn of_network(model: &Model) -> Option<String> {
    let (metadata, architecture) = (model.metadata(), model.metadata().architecture());
    let fault = match is_a_network(model).then(|| Network::of(model))? {
        _ if model.tensor(EMBEDDING).is_some() && architecture.is_empty() => "it has no general.architecture".into(),
        Err(error) => (error.kind == ErrorKind::Damaged).then(|| error.to_string())?,
        Ok(network) => {
            let epsilon = format!("{architecture}.{}", network.output_norm.kind.epsilon_setting());
            match metadata.array("tokenizer.ggml.tokens").map(Array::len) {
                _ if metadata.get(&epsilon).is_none() => format!("it has no {epsilon}"),
                None if metadata.get("tokenizer.ggml.model").is_none() => "it has no vocabulary".into(),
                tokens => {
                    let tokens = tokens.filter(|&tokens| tokens != network.vocabulary)?;
                    format!("it has {tokens} tokens, and {} rows in its embedding", network.vocabulary)
                }
            }
        }
    };
    Some(format!("{fault}, which llama.cpp refuses"))
}

//! What llama.cpp would reject, or a user would regret, beyond a tensor table that makes no sense.

use std::collections::HashSet;
use std::ops::AddAssign;

use crate::arch::Network;
use crate::arch::roles::EMBEDDING;
use crate::error::{ErrorKind, Result};
use crate::format::measure::first_beyond;
use crate::model::gguf::{self, ALIGNMENT_KEY};
use crate::model::reader::{Reader, sum_pieces};
use crate::model::{Container, Inventory, Model, Tensor, Value};
use crate::text::{plural, printable};

/// Reads every weight.
pub fn problems(inventory: &Inventory) -> Result<Vec<String>> {
    let model = &inventory.model;
    let mut problems = metadata_problems(model);
    let is_gguf = inventory.container == Container::Gguf;
    if is_gguf && inventory.problems.is_empty() {
        problems.extend(first_gap(model));
        problems.extend(network_problem(model));
    }
    for tensor in model.tensors() {
        problems.extend(tensor.beyond_llama_cpp().filter(|_| is_gguf));
        if tensor.format().can_decode() {
            problems.extend(first_not_finite(tensor)?);
        }
    }
    Ok(problems)
}

/// A tensor that is missing or has the wrong shape, as far as qtool knows the model's family.
fn network_problem(model: &Model) -> Option<String> {
    // An adapter, or a vocabulary alone, names an architecture too.
    model.tensor(EMBEDDING)?;
    let error = Network::of(model).err().filter(|error| error.kind == ErrorKind::Damaged)?;
    Some(format!("{error}, which llama.cpp refuses"))
}

fn metadata_problems(model: &Model) -> Vec<String> {
    let metadata = model.metadata();
    let mut problems = Vec::new();
    if metadata.get(ALIGNMENT_KEY).is_some_and(|value| !matches!(value, Value::U32(bytes) if bytes.is_power_of_two())) {
        problems.push(format!("{ALIGNMENT_KEY} must be a u32 and a power of two for llama.cpp"));
    }
    for (key, value) in metadata.iter() {
        if matches!(value, Value::Array(array) if matches!(array.iter().next(), Some(Value::Array(_)))) {
            problems.push(format!("key {} is an array of arrays, which llama.cpp refuses", printable(key)));
        }
    }
    if let Some(Value::Array(tokens)) = metadata.get("tokenizer.ggml.tokens") {
        let mut seen = HashSet::new();
        let texts = tokens.iter().filter_map(|token| if let Value::String(text) = token { Some(text) } else { None });
        // llama.cpp gives empty tokens names of their own.
        let repeats: Vec<_> = texts.filter(|text| !text.is_empty() && !seen.insert(text.clone())).collect();
        problems.extend(repeats.first().map(|first| {
            format!(
                "the vocabulary has {}; the first is \"{}\"",
                plural(repeats.len(), "duplicate token"),
                printable(first)
            )
        }));
    }
    problems
}

/// llama.cpp wants each file's tensors in table order, with nothing between them but padding.
fn first_gap(model: &Model) -> Option<String> {
    let alignment = gguf::alignment(model.metadata());
    let follows = |[a, b]: &&[Tensor; 2]| {
        let (first, next) = (a.place(), b.place());
        first.file != next.file || (first.offset + a.bytes()).checked_next_multiple_of(alignment) == Some(next.offset)
    };
    let [_, stray] = model.tensors().array_windows().find(|pair| !follows(pair))?;
    Some(format!("tensor {} does not directly follow the one before it, which llama.cpp requires", stray.name()))
}

/// The first of its kind in a tensor.
#[derive(Default)]
struct First(Option<(u64, f32)>);

impl AddAssign for First {
    fn add_assign(&mut self, later: Self) {
        self.0 = self.0.or(later.0);
    }
}

fn first_not_finite(tensor: &Tensor) -> Result<Option<String>> {
    let First(found) = sum_pieces(tensor.weights(), |reader: &mut Reader, range| {
        let found = first_beyond(reader.decode(tensor, &range)?, f32::MAX);
        Ok(First(found.map(|(index, value)| (range.start + index as u64, value))))
    })?;
    let (columns, cause) =
        (tensor.row_length(), if tensor.format().is_quantized() { ", from a scale that is not finite" } else { "" });
    Ok(found.map(|(index, value)| {
        format!("tensor {}, row {}, column {} is {value}{cause}", tensor.name(), index / columns, index % columns)
    }))
}

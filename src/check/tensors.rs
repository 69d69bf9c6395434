//! Checking a language model's tensors as far as all families agree, so also in those that qtool cannot run.

use std::collections::{BTreeMap, BTreeSet};

use crate::arch::roles::{EMBEDDING, OUTPUT, layer_of, within_layer};
use crate::format::registry;
use crate::model::{Array, Model, Tensor};

/// Their layers may be empty, or are not counted by `block_count` alone.
const IRREGULAR: [&str; 2] = ["deci", "wavtokenizer-dec"];
/// So many layers that are alike show what another is missing.
const ENOUGH_ALIKE: usize = 3;

/// The first tensor whose type llama.cpp loads, and cannot compute with.
pub fn of_types(model: &Model) -> Option<String> {
    model.tensors().iter().find_map(|tensor| {
        let (name, format) = (tensor.name(), tensor.format());
        // A matrix of one row is multiplied by as any other is.
        let is_vector = tensor.trimmed_shape().len() == 1 && !name.contains("_inp_") && !name.starts_with("cls");
        let is_elementwise =
            is_vector || name.ends_with(".bias") || name.ends_with("conv1d.weight") || name.ends_with("conv.weight");
        let is_of_model = layer_of(&name).is_some()
            || name.starts_with("output")
            || name.starts_with("token_embd")
            || name.starts_with("rope_")
            || name.starts_with("per_layer");
        if is_elementwise && is_of_model && *format != registry::F32 && format.can_decode() {
            return Some(format!("tensor {name} is {format}, and llama.cpp computes with it only in f32"));
        }
        let is_table_of_ids = name.contains("tid2eid");
        let has_no_kernel = *format == registry::F64 || !format.can_decode() && !is_table_of_ids;
        (has_no_kernel && (is_of_model || name.ends_with(".weight")))
            .then(|| format!("tensor {name} is {format}, which llama.cpp cannot compute with"))
    })
}

/// For a family that qtool has no network for: the first way in which the tensors are not those that its sizes call for.
pub fn of_outline(model: &Model) -> Option<String> {
    let (metadata, architecture) = (model.metadata(), model.metadata().architecture());
    let size = |name| metadata.count(name);
    if IRREGULAR.contains(&architecture) {
        return None;
    }
    let (embedding, tokens) = (model.tensor(EMBEDDING)?, metadata.array("tokenizer.ggml.tokens").map(Array::len));
    if let Some(tokens) = tokens.filter(|&tokens| tokens as u64 != embedding.rows()) {
        return Some(format!("it has {tokens} tokens, and {} rows in its embedding", embedding.rows()));
    }
    if let Some(width) = size("embedding_length").filter(|&width| width != embedding.row_length()) {
        return Some(format!("its embedding_length is {width}, and its embedding is {} wide", embedding.row_length()));
    }
    if model.tensor(OUTPUT).is_some_and(|output| output.rows() != embedding.rows()) {
        return Some("its output matrix and its embedding are for different numbers of tokens".into());
    }
    let mut layers = BTreeMap::<_, BTreeSet<_>>::new();
    for name in model.tensors().iter().map(Tensor::name) {
        if let Some(layer) = layer_of(&name) {
            layers.entry(layer).or_default().insert(within_layer(&name).to_owned());
        }
    }
    let (count, &last) = (size("block_count")?, layers.keys().next_back()?);
    if last >= count {
        return Some(format!("it has tensors of layer {last}, and its block_count is {count}"));
    }
    let main_layers = count.saturating_sub(size("nextn_predict_layers").unwrap_or(0));
    if let Some(missing) = (0..main_layers).find(|layer| !layers.contains_key(layer)) {
        return Some(format!("it has no tensors of layer {missing}, and its block_count is {count}"));
    }
    lone_gap(&layers)
}

/// A tensor that all layers have but one, which is otherwise like them. A first layer often differs by design.
fn lone_gap(layers: &BTreeMap<u64, BTreeSet<String>>) -> Option<String> {
    let fullest = layers.values().max_by_key(|names| names.len())?;
    let mut others = layers.iter().filter(|(_, names)| *names != fullest);
    let (&layer, names) = others.next()?;
    let is_alone = layers.len() > ENOUGH_ALIKE && others.next().is_none();
    if !is_alone || layer == 0 || !names.is_subset(fullest) {
        return None;
    }
    let missing = fullest.difference(names).next()?;
    Some(format!("layer {layer} alone has no {missing}"))
}

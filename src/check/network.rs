//! Checking a model's tensors against its sizes, as far as qtool knows its family.

use std::collections::HashMap;

use crate::arch::roles::{EMBEDDING, layer_of, within_layer};
use crate::arch::{Layer, Mixer, Network, NormKind, family_of};
use crate::error::{ErrorKind, Result};
use crate::model::{Array, Model, Tensor};
use crate::text::printable;

/// llama.cpp reads these for every architecture.
const SIZES: [&str; 3] = ["context_length", "embedding_length", "block_count"];

/// The first that is found. It may be one that llama.cpp overlooks, so it is worded as a rule of the family.
pub fn problem(model: &Model, network: &Result<Network>) -> Option<String> {
    let (metadata, architecture) = (model.metadata(), model.metadata().architecture());
    let mut needed = SIZES.iter().map(|size| format!("{architecture}.{size}"));
    let missing = if architecture.is_empty() {
        Some("general.architecture".into())
    } else {
        needed.find(|key| metadata.get(key).is_none())
    };
    if let Some(key) = missing.filter(|_| model.tensor(EMBEDDING).is_some()) {
        return Some(format!("it has no {}, which llama.cpp refuses", printable(key.as_bytes())));
    }
    let fault = match network {
        Ok(network) => of_keys(model, network).or_else(|| of_biases(model, network))?,
        Err(error) => (error.kind == ErrorKind::Damaged).then(|| error.to_string())?,
    };
    Some(format!("it is not a sound {architecture}: {fault}"))
}

/// Whether it is a file of tensors that only borrows a family's name, as those for testing kernels do.
pub fn is_loose(model: &Model) -> bool {
    let prefix = format!("{}.", model.metadata().architecture());
    let is_part = |tensor: &Tensor| tensor.name() == EMBEDDING || layer_of(&tensor.name()).is_some();
    family_of(model).is_ok()
        && !model.is_adapter()
        && !model.metadata().iter().any(|(key, _)| key.starts_with(prefix.as_bytes()))
        && !model.tensors().iter().any(is_part)
}

/// llama.cpp b9222 aborts on such a model, as on a Gemma 3 that is pruned to five layers.
pub fn has_only_sliding_windows(network: &Network) -> bool {
    let slides =
        |layer: &Layer| matches!(&layer.mixer, Mixer::Attention(attention) if attention.scoring.window.is_some());
    network.layers.iter().all(slides)
}

fn of_keys(model: &Model, network: &Network) -> Option<String> {
    let metadata = model.metadata();
    let epsilon = format!("{}.{}", metadata.architecture(), network.output_norm.kind.epsilon_setting());
    match metadata.array("tokenizer.ggml.tokens").map(Array::len) {
        _ if metadata.get(&epsilon).is_none() => Some(format!("it has no {epsilon}")),
        None if metadata.get("tokenizer.ggml.model").is_none() => Some("it has no vocabulary".into()),
        tokens => {
            let tokens = tokens.filter(|&tokens| tokens != network.vocabulary)?;
            Some(format!("it has {tokens} tokens, and {} rows in its embedding", network.vocabulary))
        }
    }
}

/// A network takes any bias that is there, so this finds one that was lost or added.
fn of_biases(model: &Model, network: &Network) -> Option<String> {
    let norm = &network.output_norm;
    if norm.bias.is_some() != matches!(norm.kind, NormKind::Layer) {
        return Some(format!("its last norm {} bias", if norm.bias.is_some() { "has a" } else { "has no" }));
    }
    let mut first = HashMap::new();
    let in_layers = model.tensors().iter().map(Tensor::name).filter(|name| layer_of(name).is_some());
    in_layers.filter_map(|name| Some(name.strip_suffix(".weight")?.to_owned())).find_map(|stem| {
        let has_bias = model.tensor(&format!("{stem}.bias")).is_some();
        let (other, other_has) = first.entry(within_layer(&stem).to_owned()).or_insert((stem.clone(), has_bias));
        (*other_has != has_bias).then(|| format!("only one of {other} and {stem} has a bias"))
    })
}

//! Checking a model's tensors against its sizes, as far as qtool knows its family.

use std::collections::HashMap;

use super::architectures::is_in_b9222;
use super::{sizes, tensors};
use crate::arch::roles::{EMBEDDING, layer_of, within_layer};
use crate::arch::{Network, family_of, loader};
use crate::base::text::printable;
use crate::error::{ErrorKind, Result};
use crate::model::{Array, Model, Tensor, Value};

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
    if let Some(key) = missing
        && model.tensor(EMBEDDING).is_some()
    {
        return Some(format!("it has no {}, which llama.cpp refuses", printable(key.as_bytes())));
    }
    let of_family = || match loader::fault(model) {
        None if family_of(model).is_ok() => sizes::fault(metadata),
        fault => fault,
    };
    let fault = match network {
        Ok(network) => of_keys(model, network).or_else(of_family).or_else(|| of_biases(model))?,
        Err(error) if error.kind == ErrorKind::Damaged => error.to_string(),
        Err(_) if is_in_b9222(architecture) => of_family().or_else(|| tensors::of_outline(model))?,
        Err(_) => of_family()?,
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

/// Whether llama.cpp b9222 refuses the model, or computes something else, where later builds run it.
pub fn needs_recent_runtime(model: &Model, network: &Result<Network>) -> bool {
    let (metadata, architecture) = (model.metadata(), model.metadata().architecture());
    let Ok(network) = network else {
        return metadata.get(&format!("{architecture}.expert_gating_func")).and_then(Value::as_u64)
            == Some(sizes::LAST_GATING);
    };
    let is_array = |name: &str| matches!(metadata.get(&format!("{architecture}.{name}")), Some(Value::Array(_)));
    let slides = |layer| network.attention(layer).is_some_and(|attention| attention.scoring.window.is_some());
    // It aborts on a Gemma 3 that is pruned to five layers, all of which slide.
    (0..network.layer_count()).all(slides)
        || is_array("attention.sliding_window_pattern") && architecture != "gemma4"
        || ["attention.recurrent_layers", "expert_used_count", "expert_feed_forward_length"].into_iter().any(is_array)
}

fn of_keys(model: &Model, network: &Network) -> Option<String> {
    let metadata = model.metadata();
    let epsilon = format!("{}.{}", metadata.architecture(), network.norm.kind.epsilon_setting());
    let is_zero = |name: &&str| metadata.get(&format!("{}.{name}", metadata.architecture())) == Some(&Value::F32(0.0));
    if let Some(base) = ["rope.freq_base", "rope.freq_base_swa"].into_iter().find(is_zero) {
        return Some(format!("its {base} is 0, which makes every position NaN"));
    }
    let is_for_embeddings = network.pooling().is_some() || metadata.count("pooling_type").is_some();
    if metadata.get("tokenizer.ggml.add_eos_token") == Some(&Value::Bool(true)) && !is_for_embeddings {
        return Some("its add_eos_token ends every prompt, on which llama-completion aborts".into());
    }
    match metadata.array("tokenizer.ggml.tokens").map(Array::len) {
        _ if metadata.get(&epsilon).is_none() => Some(format!("it has no {epsilon}")),
        None if metadata.get("tokenizer.ggml.model").is_none() => Some("it has no vocabulary".into()),
        tokens => {
            let tokens = tokens.filter(|&tokens| tokens != network.vocabulary)?;
            Some(format!("it has {tokens} tokens, and {} rows in its embedding", network.vocabulary))
        }
    }
}

/// llama.cpp takes some biases layer by layer, so this finds one that was lost or added.
fn of_biases(model: &Model) -> Option<String> {
    let mut first = HashMap::new();
    let in_layers = model.tensors().iter().map(Tensor::name).filter(|name| layer_of(name).is_some());
    in_layers.filter_map(|name| Some(name.strip_suffix(".weight")?.to_owned())).find_map(|stem| {
        let has_bias = model.tensor(&format!("{stem}.bias")).is_some();
        let (other, other_has) = first.entry(within_layer(&stem).to_owned()).or_insert((stem.clone(), has_bias));
        (*other_has != has_bias).then(|| format!("only one of {other} and {stem} has a bias"))
    })
}

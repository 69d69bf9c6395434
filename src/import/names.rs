//! Finding the text model among a checkpoint's tensors, under the names that its family lists.

use std::collections::BTreeSet;

use super::prequantized::{Weight, is_weight};
use crate::arch::Family;

/// What `torch.compile`, data-parallel training and TRL put before the names of a model that they wrap.
const WRAPPERS: [&str; 3] = ["_orig_mod.", "module.", "pretrained_model."];
/// What a model with a head calls the rest of itself.
const BODIES: [&str; 3] = ["model.", "bert.", "roberta."];
const OLD_NORMS: [(&str, &str); 2] = [("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias")];
const TEXT_MODELS: [&str; 2] = ["language_model.", "text_model."];
/// What a vision encoder goes by, the usual name last. transformers 5 saves some without the inner part.
const VISION_TOWERS: [&str; 3] = ["vision_tower.vision_model.", "vision_model.", "vision_tower."];
/// TRL's estimate of the reward, which generating does not use.
const VALUE_HEAD: &str = "v_head.";

/// Qwen keeps its draft layer apart, with these names for what DeepSeek has within the layer.
const DRAFT_NAMES: [(&str, &str); 4] = [
    ("fc.", "eh_proj."),
    ("pre_fc_norm_embedding.", "enorm."),
    ("pre_fc_norm_hidden.", "hnorm."),
    ("norm.", "shared_head.norm."),
];

/// Also returns the modules that are left out, apart from those that start with one of `ignored`.
pub fn of_text_model(
    weights: Vec<Weight>,
    family: &Family,
    (layers, ignored): (usize, &[&str]),
    is_multimodal: bool,
) -> (Vec<Weight>, BTreeSet<String>) {
    let (mut kept, mut left_out) = (Vec::new(), BTreeSet::new());
    for Weight { tensor, scale } in weights {
        let full = tensor.name();
        let name = in_text_model(&full);
        if ignored.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        let name = name.strip_prefix("mtp.").and_then(|rest| in_draft_layer(rest, layers)).unwrap_or(name);
        let is_text = TEXT_MODELS.iter().any(|part| full.contains(part))
            || name.starts_with("layers.")
            || !family.checkpoint.rename(&name).is_empty();
        if name.starts_with(VALUE_HEAD) || is_multimodal && !is_text {
            left_out.insert(name.split('.').next().unwrap_or_default().to_owned());
        } else if is_weight(&name) {
            kept.push(Weight { tensor: tensor.renamed(&name), scale });
        }
    }
    (kept, left_out)
}

pub fn in_text_model(name: &str) -> String {
    let inner = TEXT_MODELS.iter().fold(unwrapped(name).to_owned(), |name, part| name.replacen(part, "", 1));
    let inner = BODIES.iter().fold(inner.as_str(), |name, body| name.trim_start_matches(body));
    let in_old_norm = OLD_NORMS.iter().find_map(|(old, new)| Some(format!("{}{new}", inner.strip_suffix(old)?)));
    in_old_norm.unwrap_or_else(|| inner.into())
}

pub fn in_projector(name: &str) -> String {
    let name = unwrapped(name).trim_start_matches("model.");
    let in_tower = VISION_TOWERS.iter().find_map(|start| name.strip_prefix(start));
    in_tower.map_or_else(|| name.into(), |rest| format!("{}{rest}", VISION_TOWERS[2]))
}

fn unwrapped(name: &str) -> &str {
    WRAPPERS.iter().fold(name, |name, wrapper| name.trim_start_matches(wrapper))
}

/// `name` is what follows `mtp.`. Draft layers are numbered on from the others.
fn in_draft_layer(name: &str, layers: usize) -> Option<String> {
    if let Some((number, rest)) = name.strip_prefix("layers.").and_then(|rest| rest.split_once('.')) {
        return Some(format!("layers.{}.{rest}", layers + usize::from(number.parse::<u8>().ok()?)));
    }
    DRAFT_NAMES
        .iter()
        .find_map(|(theirs, usual)| Some(format!("layers.{layers}.{usual}{}", name.strip_prefix(theirs)?)))
}

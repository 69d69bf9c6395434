//! Checking the values of a model's settings, in any architecture: what llama.cpp asserts as it loads them, and what it cannot
//! compute with.

use crate::arch::keys::Expected;
use crate::base::text::printable;
use crate::model::{Metadata, Value};

const MOST_LAYERS: u64 = 512;
/// llama.cpp b9222 takes half as many.
const MOST_EXPERTS: u64 = 1024;
/// The kinds of pooling are numbered up to this.
const LAST_POOLING: u64 = 4;
/// The keys that name one of a few things.
const CHOICES: [(&str, &[&str]); 3] = [
    ("rope.scaling.type", &["none", "linear", "yarn", "longrope"]),
    ("rope.section_order", &["tyxz", "zyxt"]),
    ("classifier.activation", &["gelu", "silu", "tanh"]),
];
/// These are a scale or a root's argument, and may be 0 for "none".
const NEVER_NEGATIVE: [&str; 6] =
    ["epsilon", "rope.freq_base", "rope.freq_base_swa", "rope.scaling.factor", "rope.scale_linear", "softcapping"];

pub fn problems(metadata: &Metadata) -> Vec<String> {
    let architecture = metadata.architecture();
    let count = |name: &str| metadata.get(&format!("{architecture}.{name}")).and_then(largest);
    let mut problems = Vec::new();
    for (key, value) in metadata.iter() {
        let key = printable(key);
        let Some(name) = key.strip_prefix(architecture).and_then(|rest| rest.strip_prefix('.')) else { continue };
        let is_by_layer = Expected::of(&key, architecture) == Some(Expected::ByLayer);
        let layers = if is_by_layer { count("block_count") } else { None };
        if let Some(fault) = of_value(name, value, layers) {
            problems.push(format!("{key} {fault}"));
        }
    }
    let (experts, used) = (count("expert_count").unwrap_or(0), count("expert_used_count").unwrap_or(0));
    let (groups, used_groups) =
        (count("expert_group_count").unwrap_or(0), count("expert_group_used_count").unwrap_or(0));
    // Hunyuan's dense models say that they have one expert, and llama.cpp overlooks it.
    if (used > experts || used == 0 && experts > 0) && !architecture.starts_with("hunyuan") {
        problems.push(format!("it uses {used} of {experts} experts for each token, which llama.cpp refuses"));
    }
    let are_groups_sound = match groups {
        0 => true,
        1 => experts > 1,
        _ => groups < experts && experts.is_multiple_of(groups) && (1..groups).contains(&used_groups),
    };
    if !are_groups_sound {
        problems.push(format!(
            "it chooses {used_groups} of {groups} groups of its {experts} experts, which llama.cpp refuses"
        ));
    }
    if count("nextn_predict_layers") > count("block_count") {
        problems.push("it has more draft layers than layers".into());
    }
    problems
}

/// `layers` is there for a setting that may have an entry for each.
fn of_value(name: &str, value: &Value, layers: Option<u64>) -> Option<String> {
    let fault = match (name, value) {
        (_, Value::F32(number)) if !number.is_finite() => format!("is {number}"),
        (_, Value::F32(number)) if *number < 0.0 && NEVER_NEGATIVE.iter().any(|end| name.ends_with(end)) => {
            format!("is {number}, and cannot be negative")
        }
        (_, Value::Array(array)) if layers.is_some_and(|layers| layers != array.len() as u64) => {
            format!("has {} entries for {} layers", array.len(), layers?)
        }
        ("rope.dimension_sections", Value::Array(array)) if array.len() != 4 => {
            format!("has {} entries, and not 4", array.len())
        }
        ("block_count", Value::U32(layers)) if !(1..=MOST_LAYERS).contains(&u64::from(*layers)) => {
            format!("is {layers}, and llama.cpp takes 1 to {MOST_LAYERS}")
        }
        ("expert_count", Value::U32(experts)) if u64::from(*experts) > MOST_EXPERTS => {
            format!("is {experts}, and llama.cpp takes {MOST_EXPERTS} at most")
        }
        ("pooling_type", Value::U32(kind)) if u64::from(*kind) > LAST_POOLING => {
            "is of a kind that llama.cpp does not know".into()
        }
        (_, Value::String(text)) => {
            let (_, choices) = CHOICES.iter().find(|(key, _)| *key == name)?;
            choices
                .iter()
                .all(|choice| choice.as_bytes() != text)
                .then_some("is of a kind that llama.cpp does not know")?
                .into()
        }
        _ => return None,
    };
    Some(fault)
}

/// A count, or the largest of those of the layers.
fn largest(value: &Value) -> Option<u64> {
    match value {
        Value::Array(array) => array.iter().filter_map(|entry| entry.as_u64()).max(),
        value => value.as_u64(),
    }
}

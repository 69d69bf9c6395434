//! What llama.cpp's loader asks of each family, where that is stricter than a network is: keys that must be there though a
//! default would do, and which biases and extra tensors it has a place for. The table is of `f5e6915c2`.

use std::collections::HashSet;

use super::roles::{OUTPUT, layer_of, within_layer};
use crate::model::{Model, Tensor};

struct Rules {
    families: &'static [&'static str],
    needed_keys: &'static str,
    /// The stems of the tensors that must have a bias wherever they are, and of those that may.
    needed_biases: &'static str,
    optional_biases: &'static str,
    /// Those of [`EXTRAS`] that it loads.
    extras: &'static str,
}

/// Parts of the names that only some families have.
#[rustfmt::skip]
const EXTRAS: [&str; 12] = [
    "cls.", "dense_2.", "dense_3.", "token_types.", "rope_freqs.", "rope_factors_", "nextn.", "ffn_norm_ada_", "_shexp.",
    "attn_kv_b.", "ssm_in.", "ffn_gate_up_exps.",
];
/// Every family but DeepSeek and Gemma 4 loads these in one way, which takes a bias.
const QKV: &str = "attn_qkv attn_q attn_k attn_v";
const LLAMA_BIASES: &str = "attn_output ffn_gate ffn_up ffn_down";
const SECTIONS: &str = "rope.dimension_sections";
const DELTA_NET_KEYS: &str = "ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count";

const fn rules(families: &'static [&'static str], needed_keys: &'static str, extras: &'static str) -> Rules {
    Rules { families, needed_keys, needed_biases: "", optional_biases: "", extras }
}

#[rustfmt::skip]
static RULES: &[Rules] = &[
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["llama"], "", "rope_freqs. rope_factors_") },
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["mistral3"], "", "rope_freqs. rope_factors_ ffn_norm_ada_") },
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["granite", "granitemoe"], "logit_scale", "rope_freqs. rope_factors_ _shexp.") },
    Rules {
        needed_biases: "output_norm attn_norm attn_qkv attn_output ffn_norm ffn_up ffn_down", optional_biases: "output",
        ..rules(&["gpt2"], "feed_forward_length", "")
    },
    Rules {
        needed_biases: "attn_output ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps",
        ..rules(&["gpt-oss"], "attention.sliding_window", "")
    },
    Rules { optional_biases: "output", ..rules(&["qwen2"], "", "") },
    rules(&["qwen3"], "", "cls. dense_2."),
    rules(&["qwen3moe", "smollm3"], "", ""),
    rules(&["qwen3vl"], SECTIONS, "cls."),
    rules(&["qwen3vlmoe"], SECTIONS, ""),
    rules(&["gemma3"], "", "dense_2. dense_3."),
    rules(&["gemma4"], "attention.sliding_window attention.sliding_window_pattern embedding_length_per_layer_input \
        attention.key_length_swa attention.value_length_swa", "rope_freqs. ffn_gate_up_exps."),
    rules(&["glm4moe"], "expert_shared_count", "nextn. _shexp."),
    rules(&["minimax-m2"], "expert_feed_forward_length", ""),
    rules(&["deepseek2", "mistral4"], "expert_shared_count expert_feed_forward_length", "nextn. _shexp. attn_kv_b. ffn_gate_up_exps."),
    rules(&["lfm2"], "", "cls. dense_2. token_types."),
    rules(&["lfm2moe"], "expert_gating_func expert_feed_forward_length", "dense_2."),
    rules(&["qwen3next"], DELTA_NET_KEYS, "nextn. _shexp. ssm_in. ffn_gate_up_exps."),
    rules(&["qwen35"], DELTA_NET_KEYS, "cls. nextn."),
    rules(&["qwen35moe"], DELTA_NET_KEYS, "nextn. _shexp. ffn_gate_up_exps."),
];

/// The first rule of its family that the model breaks.
pub fn fault(model: &Model) -> Option<String> {
    let architecture = model.metadata().architecture();
    let rules = RULES.iter().find(|rules| rules.families.contains(&architecture))?;
    let setting = |name: &str| model.metadata().get(&format!("{architecture}.{name}"));
    let sections = ["qwen35", "qwen35moe"].contains(&architecture).then_some(SECTIONS);
    if let Some(key) = rules.needed_keys.split_whitespace().chain(sections).find(|key| setting(key).is_none()) {
        return Some(format!("it has no {architecture}.{key}"));
    }
    if ["gpt-oss", "minimax-m2"].contains(&architecture) && model.tensor(OUTPUT).is_none() {
        return Some(format!("it has no tensor {OUTPUT}"));
    }
    let count = |name| model.metadata().count(name).unwrap_or(0);
    let is_loaded = |part: &str| match part {
        "_shexp." if architecture.starts_with("granite") => {
            count("expert_shared_feed_forward_length") > 0 && count("expert_count") > 0
        }
        "nextn." if count("nextn_predict_layers") == 0 => false,
        _ => rules.extras.split(' ').any(|extra| extra == part),
    };
    let mut names = model.tensors().iter().map(Tensor::name);
    if let Some(name) = names.find(|name| EXTRAS.iter().any(|part| name.contains(part) && !is_loaded(part))) {
        return Some(format!("it has a tensor {name}, which a {architecture} has no place for"));
    }
    bias_fault(model, rules)
}

fn bias_fault(model: &Model, rules: &Rules) -> Option<String> {
    let architecture = model.metadata().architecture();
    let shared = if ["deepseek2", "mistral4", "gemma4"].contains(&architecture) { "" } else { QKV };
    let needed = HashSet::<_>::from_iter(rules.needed_biases.split(' '));
    let optional = HashSet::<_>::from_iter(rules.optional_biases.split(' ').chain(shared.split(' ')));
    model.tensors().iter().map(Tensor::name).find_map(|name| {
        if EXTRAS[..4].iter().any(|part| name.contains(part)) {
            return None;
        }
        let stem = name.strip_suffix(".weight")?;
        let kind = if layer_of(&name).is_some() { within_layer(stem) } else { stem };

        let has_bias = model.tensor(&format!("{stem}.bias")).is_some();
        match has_bias {
            false if needed.contains(kind) => Some(format!("it has no tensor {stem}.bias")),
            true if !needed.contains(kind) && !optional.contains(kind) => {
                Some(format!("it has a tensor {stem}.bias, which a {architecture} has no place for"))
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_has_its_rules() {
        for family in super::super::families::FAMILIES {
            assert_eq!(
                RULES.iter().filter(|rules| rules.families.contains(&family.name)).count(),
                1,
                "{}",
                family.name
            );
        }
    }
}

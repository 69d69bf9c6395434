//! What llama.cpp's loader asks of each family, where that is stricter than a network is: keys that must be there though a
//! default would do, and which biases and extra tensors it has a place for. The table is of `f5e6915c2`.

use std::collections::HashSet;

use ScaleUse::*;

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
    scales: ScaleUse,
}

/// Whether a family's graph multiplies a product by the matrix's `.scale` tensor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScaleUse {
    Always,
    /// b9222 loads them, and runs without them: all of them, or those of the feed-forward parts.
    AfterB9222,
    InFeedForwardAfterB9222,
    /// It leaves most of them out.
    Never,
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
const GRANITE_EXTRAS: &str = "rope_freqs. rope_factors_ _shexp.";
const SECTIONS: &str = "rope.dimension_sections";
const LATENT: [&str; 3] = ["deepseek2", "mistral4", "glm-dsa"];
const SSM_KEYS: &str = "ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count";

const fn rules(families: &'static [&'static str], needed_keys: &'static str, extras: &'static str) -> Rules {
    Rules { families, needed_keys, needed_biases: "", optional_biases: "", extras, scales: Always }
}

impl Rules {
    const fn with_scales(self, scales: ScaleUse) -> Self {
        Self { scales, ..self }
    }

    fn of(architecture: &str) -> Option<&'static Self> {
        RULES.iter().find(|rules| rules.families.contains(&architecture))
    }
}

#[rustfmt::skip]
static RULES: &[Rules] = &[
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["llama"], "", "rope_freqs. rope_factors_") },
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["mistral3"], "", "rope_freqs. rope_factors_ ffn_norm_ada_").with_scales(AfterB9222) },
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["granite"], "logit_scale", GRANITE_EXTRAS).with_scales(AfterB9222) },
    Rules { optional_biases: LLAMA_BIASES, ..rules(&["granitemoe"], "logit_scale", GRANITE_EXTRAS).with_scales(InFeedForwardAfterB9222) },
    Rules {
        needed_biases: "ssm_conv1d", optional_biases: LLAMA_BIASES,
        ..rules(&["granitehybrid"], SSM_KEYS, "rope_freqs. _shexp. ssm_in.").with_scales(Never)
    },
    Rules {
        needed_biases: "ssm_conv1d", optional_biases: "attn_output ffn_up ffn_down",
        ..rules(&["nemotron_h", "nemotron_h_moe"], SSM_KEYS, "nextn. _shexp. ssm_in.").with_scales(Never)
    },
    Rules {
        needed_biases: "output_norm attn_norm attn_qkv attn_output ffn_norm ffn_up ffn_down", optional_biases: "output",
        ..rules(&["gpt2"], "feed_forward_length", "")
    },
    Rules {
        needed_biases: "token_embd_norm attn_output_norm layer_output_norm", optional_biases: "attn_output ffn_up ffn_down",
        ..rules(&["bert"], "", "cls. token_types.").with_scales(Never)
    },
    Rules {
        needed_biases: "attn_output ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps",
        ..rules(&["gpt-oss"], "attention.sliding_window", "")
    },
    Rules { optional_biases: "output", ..rules(&["qwen2"], "", "").with_scales(AfterB9222) },
    Rules {
        optional_biases: "attn_norm attn_output ffn_norm ffn_up ffn_down",
        ..rules(&["modern-bert"], "", "cls. token_types.").with_scales(Never)
    },
    rules(&["qwen3"], "", "cls. dense_2."),
    rules(&["qwen3moe"], "", ""),
    rules(&["smollm3"], "", "").with_scales(AfterB9222),
    rules(&["qwen3vl"], SECTIONS, "cls.").with_scales(Never),
    rules(&["qwen3vlmoe"], SECTIONS, "").with_scales(Never),
    rules(&["gemma3"], "", "dense_2. dense_3.").with_scales(AfterB9222),
    rules(&["gemma-embedding"], "attention.sliding_window", "dense_2. dense_3.").with_scales(Never),
    rules(&["gemma4"], "attention.sliding_window attention.sliding_window_pattern embedding_length_per_layer_input \
        attention.key_length_swa attention.value_length_swa", "rope_freqs. ffn_gate_up_exps."),
    rules(&["glm4moe"], "expert_shared_count", "nextn. _shexp.").with_scales(AfterB9222),
    rules(&["minimax-m2"], "expert_feed_forward_length", "").with_scales(Never),
    Rules { needed_biases: "indexer.k_norm", ..rules(&["glm-dsa"], "expert_shared_count expert_feed_forward_length", "nextn. _shexp.").with_scales(AfterB9222) },
    rules(&["lfm3"], "attention.sliding_window attention.sliding_window_pattern rope.freq_base_swa", "rope_freqs.").with_scales(Never),
    rules(&["deepseek2", "mistral4"], "expert_shared_count expert_feed_forward_length", "nextn. _shexp. attn_kv_b. ffn_gate_up_exps.").with_scales(AfterB9222),
    rules(&["lfm2"], "", "cls. dense_2. token_types.").with_scales(InFeedForwardAfterB9222),
    rules(&["lfm2moe"], "expert_gating_func expert_feed_forward_length", "dense_2.").with_scales(InFeedForwardAfterB9222),
    rules(&["qwen3next"], SSM_KEYS, "nextn. _shexp. ssm_in. ffn_gate_up_exps.").with_scales(AfterB9222),
    rules(&["qwen35"], SSM_KEYS, "cls. nextn."),
    rules(&["qwen35moe"], SSM_KEYS, "nextn. _shexp. ffn_gate_up_exps."),
];

pub(super) fn scale_use(architecture: &str) -> ScaleUse {
    Rules::of(architecture).map_or(Always, |rules| rules.scales)
}

pub fn has_latent_attention(architecture: &str) -> bool {
    LATENT.contains(&architecture)
}

/// The first rule of its family that the model breaks.
pub fn fault(model: &Model) -> Option<String> {
    let architecture = model.metadata().architecture();
    let rules = Rules::of(architecture)?;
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
    let shared = if has_latent_attention(architecture) || architecture == "gemma4" { "" } else { QKV };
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

//! gpt-oss: every other layer slides, each head has a sink, and the experts have biases and a clamped activation.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::Result;

const SLIDING_PERIOD: u32 = 2;

/// The rows of gate and up alternate.
const OWN: &[Rename] = &[
    ("self_attn.sinks", "attn_sinks", same),
    ("mlp.router", "ffn_gate_inp", float32),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", |both, sizes| transposed(both, sizes)?.gather_rows(2, 0..1)),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", |both, sizes| transposed(both, sizes)?.gather_rows(2, 1..2)),
    ("mlp.experts.down_proj", "ffn_down_exps", transposed),
    ("mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias", |both, _| both.decoded()?.gather_columns(1, 2, 0..1)),
    ("mlp.experts.gate_up_proj_bias", "ffn_up_exps.bias", |both, _| both.decoded()?.gather_columns(1, 2, 1..2)),
    ("mlp.experts.down_proj_bias", "ffn_down_exps.bias", float32),
];

pub static GPT_OSS: Family = Family {
    name: "gpt-oss",
    model_types: &["gpt_oss"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[POST_ATTENTION_NORMS, ATTENTION, OWN]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    if conversion.config["rope_scaling"].is_null() {
        let yarn =
            json!({ "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096 });
        conversion.defaults(json!({ "rope_parameters": yarn }));
    }
    conversion.defaults(json!({ "rope_theta": 150_000, "head_dim": 64, "sliding_window": 128 }));
    conversion.require("swiglu_limit", json!([7]))?;
    conversion.require("swiglu_alpha", json!([1.702]))?;
    conversion.require("attention_bias", json!([true]))?;
    conversion.require("tie_word_embeddings", json!([false]))?;
    conversion.like_llama()?;
    conversion.sliding_window(SLIDING_PERIOD)?;
    conversion.copy_sizes(&[("expert_feed_forward_length", "intermediate_size")])?;
    conversion.experts(&["num_local_experts", "num_experts"])
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let full = model.rope(Pairing::Halves)?;
    let sliding = Rope { base: model.number("rope.freq_base_swa").unwrap_or(full.base), ..full.clone() };
    model.feed_forward_norm = "post_attention_norm";
    model.decoder(NormKind::Rms, |layer| {
        let window = layer.window(SLIDING_PERIOD as usize);
        let mut attention = layer.attention(Some(if window.is_some() { &sliding } else { &full }))?;
        attention.scoring.window = window;
        attention.scoring.sinks = Some(layer.tensor(&layer.in_layer("attn_sinks.weight"), &[attention.heads.query])?);
        Ok((attention, layer.experts("expert_feed_forward_length", Activation::ClampedSwiglu)?))
    })
}

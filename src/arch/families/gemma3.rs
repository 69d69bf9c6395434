//! Gemma 3: norms on both sides of each sublayer and on each head, a GELU gate, and sliding layers with a rope of their own.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::{Conversion, RopeSettings};
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::Value;

const SLIDING_PERIOD: u32 = 6;

pub static GEMMA3: Family = Family {
    name: "gemma3",
    model_types: &["gemma3_text"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[&norms(plus_one), &head_norms(plus_one), ATTENTION, GATED_MLP])
        .with_globals(&globals(plus_one)),
    network,
};

pub(super) const fn norms(gain: Layout) -> [Rename; 4] {
    let [input, post_attention] = post_attention_norms(gain);
    [
        input,
        post_attention,
        ("pre_feedforward_layernorm", "ffn_norm", gain),
        ("post_feedforward_layernorm", "post_ffw_norm", gain),
    ]
}

/// What scores are divided by the root of. GGUF has no key for it: llama.cpp knows the one exception by its depth.
fn score_divisor(layers: usize, width: usize, heads: Heads) -> usize {
    if layers == 62 { width / heads.query } else { heads.width }
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    // The multimodal models' configs leave out all that is at its default.
    conversion.defaults(json!({ "num_hidden_layers": 26, "query_pre_attn_scalar": 256, "sliding_window": 4096 }));
    conversion.require("use_bidirectional_attention", json!([false]))?;
    let full = convert_shared_config(conversion)?;
    full.require_whole_heads()?;
    conversion.rope(&full, conversion.head_width()?)?;
    conversion.sliding_window(SLIDING_PERIOD)?;
    let (width, query) = conversion.width_and_heads()?;
    let heads = Heads { query: query as usize, key_value: 1, width: conversion.head_width()? as usize };
    conversion.require("query_pre_attn_scalar", json!([score_divisor(conversion.layers()?, width as usize, heads)]))
}

/// What Gemma 4 has too. Returns the rope of the layers that do not slide.
pub(super) fn convert_shared_config(conversion: &mut Conversion) -> Result<RopeSettings> {
    conversion.defaults(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
    }));
    conversion.require("hidden_activation", json!(["gelu_pytorch_tanh"]))?;
    conversion.require("attention_bias", json!([false]))?;
    conversion.require("attn_logit_softcapping", json!([null]))?;
    conversion.sizes_and_heads()?;
    conversion.epsilon(NormKind::Rms, "rms_norm_eps")?;
    if let Some(cap) = conversion.number("final_logit_softcapping")? {
        conversion.set("final_logit_softcapping", Value::F32(cap));
    }

    let (config, by_kind) = (&conversion.config, &conversion.config["rope_parameters"]);
    let is_by_kind =
        by_kind.is_null() || by_kind.as_object().is_some_and(|all| all.keys().all(|key| key.ends_with("_attention")));
    ensure!(is_by_kind, Damaged, "rope_parameters must have just the entries full_attention and sliding_attention");
    let full = [("rope_parameters", &by_kind["full_attention"]), ("rope_scaling", &config["rope_scaling"])];
    let full = RopeSettings::gather(config, "rope_theta", &full)?;
    let sliding = [("rope_parameters", &by_kind["sliding_attention"])];
    let sliding = RopeSettings::gather(config, "rope_local_base_freq", &sliding)?;
    let is_plain = sliding.kind() == "default" && full.kind() != "yarn";
    ensure!(is_plain, Unsupported, "its rope_type is one that llama.cpp would not keep to the layers that it is for");
    sliding.require_whole_heads()?;
    conversion.set("rope.freq_base_swa", Value::F32(sliding.base()? as f32));
    Ok(full)
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let (heads, layers) = (model.heads()?, model.main_layers()?);
    let (full, sliding) = (model.rope(Pairing::Halves)?, model.sliding_rope(Pairing::Halves, heads.width)?);
    let scale = (score_divisor(layers, model.width, heads) as f32).sqrt().recip();
    let network = model.decoder(NormKind::Rms, |layer| {
        let window = layer.window(SLIDING_PERIOD as usize);
        let attention = layer.attention_with_head_norms(Some(if window.is_some() { &sliding } else { &full }))?;
        let scoring = Scoring { window, ..Scoring::scaled(scale) };
        Ok((Attention { scoring, ..attention }, layer.gated_mlp(Activation::Gelu)?))
    })?;
    with_shared_parts(model, network)
}

/// What Gemma 4 has too.
pub(super) fn with_shared_parts(model: &mut Builder<'_>, mut network: Network) -> Result<Network> {
    for block in &mut network.blocks {
        model.layer = block.layer;
        let stem = if block.part.attention().is_some() { "post_attention_norm" } else { "post_ffw_norm" };
        block.post_norm = Some(model.norm(stem, model.width)?);
    }
    network.embedding.scale = (model.width as f32).sqrt();
    network.head.cap = model.number("final_logit_softcapping");
    Ok(network)
}

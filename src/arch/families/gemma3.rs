//! Gemma 3: norms on both sides of each sublayer and on each head, a GELU gate, and sliding layers with a rope of their own.

use serde_json::json;

use crate::arch::builder::{Builder, Classifier, TANH};
use crate::arch::checkpoint::*;
use crate::arch::config::{Conversion, RopeSettings};
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::Result;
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

/// EmbeddingGemma, whose attention sees both ways.
pub static GEMMA_EMBEDDING: Family = Family {
    name: "gemma-embedding",
    model_types: &[],
    convert_config: |conversion| {
        conversion.config["use_bidirectional_attention"] = false.into();
        conversion.set("attention.causal", Value::Bool(false));
        convert_config(conversion)
    },
    network: |model| {
        let mut network = network(model)?;
        network.blocks.iter_mut().for_each(Block::see_both_ways);
        network.head = model.pooling(Classifier { pool: Pool::First, activation: TANH, product: Pooled::Scores })?;
        Ok(network)
    },
    ..GEMMA3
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
    conversion.rope_by_layer_kind()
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
    if let Some(logits) = network.head.logits_mut() {
        logits.cap = model.number("final_logit_softcapping");
    }
    Ok(network)
}

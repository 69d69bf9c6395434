//! Qwen2, which is Llama with rope that pairs halves and biases on queries, keys and values; and Qwen3, which has a norm
//! on each head of the queries and keys in place of those biases, and may have experts.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION, CheckpointNames, EXPERTS, GATED_MLP, HEAD_NORMS, NORMS};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::network::*;
use crate::error::Result;

pub static QWEN2: Family = Family {
    name: "qwen2",
    model_types: &["qwen2"],
    tied_by_default: false,
    convert_config: |conversion| conversion.like_llama(),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, GATED_MLP]),
    network: qwen2,
};

pub static QWEN3: Family = Family {
    name: "qwen3",
    model_types: &["qwen3"],
    tied_by_default: false,
    convert_config: convert_qwen3_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, GATED_MLP]),
    network: qwen3,
};

pub(super) fn convert_qwen3_config(conversion: &mut Conversion) -> Result<()> {
    conversion.require("attention_bias", json!([false]))?;
    conversion.like_llama()
}

fn qwen2(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention(Some(&rope))?, layer.swiglu()?)))
}

fn qwen3(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention_with_head_norms(Some(&rope))?, layer.swiglu()?)))
}

pub static QWEN3_MOE: Family = Family {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    tied_by_default: false,
    convert_config: convert_moe_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, EXPERTS]),
    network: qwen3_moe,
};

fn convert_moe_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "norm_topk_prob": false }));
    conversion.require("attention_bias", json!([false]))?;
    conversion.like_llama()?;
    convert_experts(conversion)
}

pub(super) fn convert_experts(conversion: &mut Conversion) -> Result<()> {
    conversion.require("norm_topk_prob", json!([true]))?;
    conversion.require("decoder_sparse_step", json!([1]))?;
    conversion.require("mlp_only_layers", json!([[]]))?;
    conversion.copy_sizes(&[("expert_feed_forward_length", "moe_intermediate_size")])?;
    conversion.experts(&["num_experts", "num_local_experts"])
}

fn qwen3_moe(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| {
        Ok((
            layer.attention_with_head_norms(Some(&rope))?,
            layer.experts("expert_feed_forward_length", Activation::Silu)?,
        ))
    })
}

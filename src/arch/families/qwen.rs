//! Qwen2, which is Llama with rope that pairs halves and biases on queries, keys and values; and Qwen3, which has a norm
//! on each head of the queries and keys in place of those biases, and may have experts.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION, CheckpointNames, Layout::*, NORMS, Rename, SWIGLU};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::Value;

const HEAD_NORMS: &[Rename] = &[("self_attn.q_norm", "attn_q_norm", Same), ("self_attn.k_norm", "attn_k_norm", Same)];

pub static QWEN2: Family = Family {
    name: "qwen2",
    model_types: &["qwen2"],
    tied_by_default: false,
    convert_config: |conversion| conversion.like_llama(),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, SWIGLU]),
    network: qwen2,
};

pub static QWEN3: Family = Family {
    name: "qwen3",
    model_types: &["qwen3"],
    tied_by_default: false,
    convert_config: |conversion| conversion.like_llama(),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, SWIGLU]),
    network: qwen3,
};

fn qwen2(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention(Some(&rope))?, layer.swiglu()?)))
}

fn qwen3(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention_with_head_norms(Some(&rope))?, layer.swiglu()?)))
}

/// Each expert by itself, as they are published, and then fused, as transformers 5 holds them.
const EXPERTS: &[Rename] = &[
    ("mlp.gate", "ffn_gate_inp", Float32),
    ("mlp.experts.*.gate_proj", "ffn_gate_exps", Same),
    ("mlp.experts.*.up_proj", "ffn_up_exps", Same),
    ("mlp.experts.*.down_proj", "ffn_down_exps", Same),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", FirstHalf),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", SecondHalf),
    ("mlp.experts.down_proj", "ffn_down_exps", Same),
];

pub static QWEN3_MOE: Family = Family {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    tied_by_default: false,
    convert_config: convert_moe_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, EXPERTS]),
    network: qwen3_moe,
};

fn convert_moe_config(conversion: &mut Conversion<'_>) -> Result<()> {
    // transformers' default is not to renormalise, so this one cannot be left out.
    let renormalises = conversion.config["norm_topk_prob"] == true;
    ensure!(renormalises, Unsupported, "norm_topk_prob is not true, and llama.cpp's qwen3moe always renormalises");
    conversion.require("decoder_sparse_step", json!([1]))?;
    conversion.require("mlp_only_layers", json!([[]]))?;
    conversion.like_llama()?;
    conversion.set("expert_feed_forward_length", Value::U32(conversion.size(&["moe_intermediate_size"])?));
    conversion.experts(&["num_experts", "num_local_experts"])
}

fn qwen3_moe(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Halves)?;
    model.decoder(NormKind::Rms, |layer| {
        Ok((layer.attention_with_head_norms(Some(&rope))?, layer.experts("expert_feed_forward_length")?))
    })
}

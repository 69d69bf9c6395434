//! MiniMax-M2: one norm over all the heads of the queries and one over those of the keys, and experts with a sigmoid router.

use serde_json::json;

use super::deepseek::SIGMOID_ROUTER;
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure};

const NUMBERED_EXPERTS: &[Rename] = &[
    ("block_sparse_moe.gate", "ffn_gate_inp", float32),
    ("block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias", same),
    ("block_sparse_moe.experts.*.w1", "ffn_gate_exps", same),
    ("block_sparse_moe.experts.*.w3", "ffn_up_exps", same),
    ("block_sparse_moe.experts.*.w2", "ffn_down_exps", same),
    ("mlp.e_score_correction_bias", "exp_probs_b.bias", same),
];

pub static MINIMAX_M2: Family = Family {
    name: "minimax-m2",
    model_types: &["minimax_m2"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, NUMBERED_EXPERTS, EXPERTS]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "head_dim": 128 }));
    if !conversion.config["rotary_dim"].is_null() {
        let share = f64::from(conversion.size(&["rotary_dim"])?) / f64::from(conversion.head_width()?);
        conversion.defaults(json!({ "partial_rotary_factor": share }));
    }
    conversion.require("scoring_func", json!(["sigmoid"]))?;
    conversion.require("tie_word_embeddings", json!([false]))?;
    conversion.like_llama_with_partial_rope()?;
    conversion.experts(&["num_local_experts", "num_experts"])?;
    conversion.set("expert_gating_func", SIGMOID_ROUTER);
    conversion.copy_sizes(&[("expert_feed_forward_length", "intermediate_size")])
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let (rope, heads) = (model.partial_rope(Pairing::Halves)?, model.heads()?);
    let is_sigmoid = model.get("expert_gating_func").is_none_or(|function| function == SIGMOID_ROUTER);
    ensure!(is_sigmoid, Unsupported, "its router is not a sigmoid");
    model.decoder(NormKind::Rms, |layer| {
        let mut attention = layer.attention(Some(&rope))?;
        attention.query_norm = Some(layer.norm("attn_q_norm", heads.query * heads.width)?);
        if let KeySource::Own(own) = &mut attention.source {
            own.key_norm = Some(layer.norm("attn_k_norm", heads.key_value * heads.width)?);
        }
        let mut experts = layer.experts("feed_forward_length", Activation::Silu)?;
        let bias = layer.tensor(&layer.in_layer("exp_probs_b.bias"), &[experts.router.logits.outputs()])?;
        (experts.router.score, experts.router.bias) = (Score::Sigmoid, Some(bias));
        Ok((attention, experts))
    })
}

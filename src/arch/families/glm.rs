//! GLM-4.5: the experts of DeepSeek-V3, under ordinary attention that rotates half of each head.

use serde_json::json;

use super::deepseek;
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::arch::vocabulary::GLM_CONVENTIONS;
use crate::error::Result;

pub static GLM4_MOE: Family = Family {
    name: "glm4moe",
    model_types: &["glm4_moe"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[
        POST_ATTENTION_NORMS,
        ATTENTION,
        HEAD_NORMS,
        GATED_MLP,
        EXPERTS,
        deepseek::SHARED_EXPERT,
        &draft(same),
    ]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({
        "partial_rotary_factor": 0.5, "first_k_dense_replace": 1, "n_shared_experts": 1, "n_group": 1, "topk_group": 1,
    }));
    conversion.vocabulary = GLM_CONVENTIONS;
    conversion.like_llama_with_partial_rope()?;
    deepseek::convert_experts(conversion)
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.partial_rope(Pairing::Halves)?;
    model.feed_forward_norm = "post_attention_norm";
    model.decoder(NormKind::Rms, |layer| {
        let attention = layer.attention(Some(&rope))?;
        let attention = if layer.has("attn_q_norm") { layer.with_head_norms(attention)? } else { attention };
        Ok((attention, layer.dense_then_experts(Score::Sigmoid, false)?))
    })
}

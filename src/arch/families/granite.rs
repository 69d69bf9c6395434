//! Granite, dense and with experts: Llama with multipliers on the embedding, the attention scores, each sublayer's
//! output and the logits.

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION_WITH_ROPE_NEIGHBOURS, CheckpointNames, GATED_MLP, NORMS, Rename};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, error};
use crate::model::Value;

/// As they are published, and then as transformers 5 holds them.
pub(super) const EXPERTS: &[Rename] = &[
    ("block_sparse_moe.router.layer", "ffn_gate_inp", float32),
    ("block_sparse_moe.input_linear", "ffn_gate_exps", first_half),
    ("block_sparse_moe.input_linear", "ffn_up_exps", second_half),
    ("block_sparse_moe.output_linear", "ffn_down_exps", same),
    ("block_sparse_moe.router", "ffn_gate_inp", float32),
    ("block_sparse_moe.experts.gate_up_proj", "ffn_gate_exps", first_half),
    ("block_sparse_moe.experts.gate_up_proj", "ffn_up_exps", second_half),
    ("block_sparse_moe.experts.down_proj", "ffn_down_exps", same),
];

pub static GRANITE: Family = Family {
    name: "granite",
    model_types: &["granite"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, GATED_MLP]),
    network,
};

pub static GRANITE_MOE: Family = Family {
    name: "granitemoe",
    model_types: &["granitemoe"],
    tied_by_default: false,
    convert_config: |conversion| convert_config(conversion).and_then(|()| conversion.experts(&["num_local_experts"])),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, EXPERTS]),
    network,
};

pub(super) fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.takes_rope_factors = true;
    conversion.like_llama()?;
    // All four are always written: without a key llama.cpp scales scores by the head's width, and transformers by 1.
    for (theirs, ours) in [
        ("attention_multiplier", "attention.scale"),
        ("embedding_multiplier", "embedding_scale"),
        ("residual_multiplier", "residual_scale"),
        ("logits_scaling", "logit_scale"),
    ] {
        conversion.set(ours, Value::F32(conversion.number(theirs)?.unwrap_or(1.0)));
    }
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    with_mixers(model, attention)
}

pub(super) fn attention(layer: &mut Builder<'_>) -> Result<Part> {
    // llama.cpp uses this key to turn rope off.
    let has_rope = layer.flag("rope.scaling.finetuned") != Some(false);
    let rope = layer.rope(Pairing::Neighbours)?;
    let mut attention = layer.attention(has_rope.then_some(&rope))?;
    attention.scoring.scale = layer.number("attention.scale").unwrap_or(attention.scoring.scale);
    Ok(attention.into())
}

pub(super) fn with_mixers(model: &mut Builder<'_>, mixer: fn(&mut Builder<'_>) -> Result<Part>) -> Result<Network> {
    // It counts as read even where no layer attends.
    model.number("attention.scale");
    let mut network = model.decoder(NormKind::Rms, |layer| {
        let (mixer, mut feed_forward) = (mixer(layer)?, layer.swiglu_or_experts()?);
        if let (Part::Experts(experts), shared @ 1..) =
            (&mut feed_forward, layer.count("expert_shared_feed_forward_length"))
        {
            experts.shared = Some(layer.shared_expert(shared)?);
        }
        Ok((mixer, feed_forward))
    })?;
    network.embedding.scale = model.number("embedding_scale").unwrap_or(1.0);
    let residual_scale = model.number("residual_scale").unwrap_or(1.0);
    for block in &mut network.blocks {
        block.scale = residual_scale;
    }
    let divisor = model.number("logit_scale").ok_or_else(|| error!(Damaged, "it has no logit_scale above 0"))?;
    network.head.logits_mut().into_iter().for_each(|logits| logits.scale = divisor.recip());
    Ok(network)
}

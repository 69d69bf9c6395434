//! GPT-2: learned positions, layer norms, one matrix for queries, keys and values, and an MLP with no gate.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::CheckpointNames;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::{same, transposed};
use crate::arch::network::*;
use crate::error::Result;

pub static GPT2: Family = Family {
    name: "gpt2",
    model_types: &["gpt2"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames {
        prefix: "transformer.",
        layer_prefix: "h.",
        globals: &[
            ("wte", "token_embd", same),
            ("wpe", "position_embd", same),
            ("ln_f", "output_norm", same),
            ("lm_head", "output", same),
        ],
        in_layers: &[&[
            ("ln_1", "attn_norm", same),
            ("attn.c_attn", "attn_qkv", transposed),
            ("attn.c_proj", "attn_output", transposed),
            ("ln_2", "ffn_norm", same),
            ("mlp.c_fc", "ffn_up", transposed),
            ("mlp.c_proj", "ffn_down", transposed),
        ]],
    },
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.require("activation_function", json!(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"]))?;
    conversion.require("scale_attn_weights", json!([true]))?;
    conversion.require("scale_attn_by_inverse_layer_idx", json!([false]))?;
    conversion.require("add_cross_attention", json!([false]))?;
    conversion.sizes()?;
    conversion.epsilon(NormKind::Layer, "layer_norm_epsilon")
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    // llama.cpp has only the fused matrix for this family.
    model.tensor("blk.0.attn_qkv.weight", &[model.width, 3 * model.width])?;
    let mut network =
        model.decoder(NormKind::Layer, |layer| Ok((layer.attention(None)?, layer.mlp(Activation::Gelu)?)))?;
    network.embedding.positions = Some(model.learned_positions()?);
    Ok(network)
}

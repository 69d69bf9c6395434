//! GPT-2: learned positions, layer norms, one matrix for queries, keys and values, and an MLP with no gate.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{CheckpointNames, Layout::*};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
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
            ("wte", "token_embd", Same),
            ("wpe", "position_embd", Same),
            ("ln_f", "output_norm", Same),
            ("lm_head", "output", Same),
        ],
        in_layers: &[&[
            ("ln_1", "attn_norm", Same),
            ("attn.c_attn", "attn_qkv", Transposed),
            ("attn.c_proj", "attn_output", Transposed),
            ("ln_2", "ffn_norm", Same),
            ("mlp.c_fc", "ffn_up", Transposed),
            ("mlp.c_proj", "ffn_down", Transposed),
        ]],
    },
    network,
};

fn convert_config(conversion: &mut Conversion<'_>) -> Result<()> {
    conversion.require("activation_function", json!(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"]))?;
    conversion.require("scale_attn_weights", json!([true]))?;
    conversion.require("scale_attn_by_inverse_layer_idx", json!([false]))?;
    conversion.sizes()?;
    conversion.epsilon(NormKind::Layer, "layer_norm_epsilon")
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let mut network =
        model.decoder(NormKind::Layer, |layer| Ok((layer.fused_attention(None)?, layer.mlp(Activation::Gelu)?)))?;
    network.embedding.positions = Some(model.learned_positions()?);
    Ok(network)
}

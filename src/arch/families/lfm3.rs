//! LFM3: LFM2 with a sliding window in some attention layers, a gate for each head, and norms after its parts.

use serde_json::json;

use super::lfm2::{self, convolution};
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::same;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::Value;

const KINDS: [&str; 3] = ["conv", "sliding_attention", "full_attention"];

pub static LFM3: Family = Family {
    name: "lfm3",
    model_types: &["lfm3"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[
        ATTENTION,
        &head_norms(same),
        lfm2::IN_LAYERS,
        &[
            // As it is published, and as transformers holds it.
            ("self_attn.gate_proj", "attn_gate", same),
            ("self_attn.g_proj", "attn_gate", same),
            ("post_operator_norm", "post_attention_norm", same),
            ("post_ffn_norm", "post_ffw_norm", same),
        ],
    ])
    .with_globals(&[globals(same)[0], ("embedding_norm", "output_norm", same), globals(same)[2]]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    let usual = |layer: usize| KINDS[[usize::from(layer > 0), 0, 2, 0][layer % 4]];
    conversion.defaults(json!({
        "head_dim": 128, "conv_L_cache": 7, "norm_eps": 1e-5, "sliding_window": 256, "rope_theta": 1e6,
        "layer_types": Vec::from_iter((0..conversion.layers()?).map(usual)),
        "rope_parameters": { "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.5 } },
    }));
    conversion.vocabulary.pre_tokenizer = Some("lfm2");
    conversion.require("conv_bias", json!([false]))?;
    conversion.require("use_attention_gate", json!([true]))?;
    conversion.sizes_and_heads()?;
    conversion.epsilon(NormKind::Rms, "norm_eps")?;
    conversion.copy_sizes(&[("shortconv.l_cache", "conv_L_cache"), ("attention.sliding_window", "sliding_window")])?;
    let (full, width) = (conversion.rope_by_layer_kind()?, conversion.head_width()?);
    conversion.set("rope.dimension_count", Value::U32(width));
    conversion.proportional_rope(&full, width)?;

    let kinds = conversion.config["layer_types"].as_array().cloned().unwrap_or_default();
    let are_known =
        kinds.len() == conversion.layers()? && kinds.iter().all(|kind| KINDS.iter().any(|known| kind == known));
    ensure!(are_known, Unsupported, "layer_types does not give each layer one of {KINDS:?}");
    let has_both = KINDS[1..].iter().all(|known| kinds.iter().any(|kind| kind == known));
    ensure!(has_both, Unsupported, "layer_types lacks full or sliding attention, and llama.cpp needs both");
    let key_heads = conversion.size(&["num_key_value_heads"])?;
    conversion.set_where("attention.head_count_kv", key_heads, kinds.iter().map(|kind| kind != KINDS[0]));
    conversion
        .set("attention.sliding_window_pattern", Value::array(kinds.iter().map(|kind| Value::Bool(kind == KINDS[1]))));
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let mut network = model.decoder(NormKind::Rms, |layer| {
        let mixer: Part = match layer.count("attention.head_count_kv") {
            0 => convolution(layer)?.into(),
            _ => attention(layer)?.into(),
        };
        Ok((mixer, layer.swiglu()?))
    })?;
    if model.rows_of("blk.0.post_attention_norm").is_some() {
        for (block, stem) in network.blocks.iter_mut().zip(["post_attention_norm", "post_ffw_norm"].iter().cycle()) {
            model.layer = block.layer;
            block.post_norm = Some(model.norm(stem, model.width)?);
        }
    }
    Ok(network)
}

fn attention(layer: &mut Builder<'_>) -> Result<Attention> {
    let (window, heads) = (layer.window(0), layer.heads()?);
    let rope = if window.is_some() {
        layer.sliding_rope(Pairing::Halves, heads.width)?
    } else {
        layer.rope(Pairing::Halves)?
    };
    let mut attention = layer.attention_with_head_norms(Some(&rope))?;
    attention.scoring.window = window;
    attention.head_gate = Some(layer.linear("attn_gate", &[layer.width, heads.query])?);
    Ok(attention)
}

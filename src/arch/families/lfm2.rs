//! LFM2, dense and with experts: most layers have a short convolution in place of attention.

use serde_json::json;

use super::deepseek::SIGMOID_ROUTER;
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, error};
use crate::model::Value;

pub(super) const IN_LAYERS: &[Rename] = &[
    ("operator_norm", "attn_norm", same),
    ("ffn_norm", "ffn_norm", same),
    ("self_attn.q_layernorm", "attn_q_norm", same),
    ("self_attn.k_layernorm", "attn_k_norm", same),
    ("self_attn.out_proj", "attn_output", same),
    ("conv.in_proj", "shortconv.in_proj", same),
    ("conv.conv", "shortconv.conv", taps),
    ("conv.out_proj", "shortconv.out_proj", same),
    ("feed_forward.w1", "ffn_gate", same),
    ("feed_forward.w3", "ffn_up", same),
    ("feed_forward.w2", "ffn_down", same),
    ("feed_forward.gate", "ffn_gate_inp", float32),
    ("feed_forward.expert_bias", "exp_probs_b.bias", same),
    ("feed_forward.experts.*.w1", "ffn_gate_exps", same),
    ("feed_forward.experts.*.w3", "ffn_up_exps", same),
    ("feed_forward.experts.*.w2", "ffn_down_exps", same),
    ("feed_forward.experts.gate_up_proj", "ffn_gate_exps", first_half),
    ("feed_forward.experts.gate_up_proj", "ffn_up_exps", second_half),
    ("feed_forward.experts.down_proj", "ffn_down_exps", same),
];

const NAMES: CheckpointNames = CheckpointNames::like_llama(&[ATTENTION, IN_LAYERS]).with_globals(&[
    globals(same)[0],
    ("embedding_norm", "token_embd_norm", same),
    globals(same)[2],
]);

pub static LFM2: Family = Family {
    name: "lfm2",
    model_types: &["lfm2"],
    tied_by_default: true,
    convert_config: convert_dense_config,
    checkpoint: NAMES,
    network: |model| network(model, |layer| Ok(layer.swiglu()?.into())),
};

pub static LFM2_MOE: Family = Family {
    name: "lfm2moe",
    model_types: &["lfm2_moe"],
    tied_by_default: true,
    convert_config: convert_moe_config,
    checkpoint: NAMES,
    network: |model| network(model, |layer| layer.dense_then_experts(Score::Sigmoid, true)),
};

fn convert_dense_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "block_ffn_dim_multiplier": 1, "block_multiple_of": 256 }));
    let mut hidden = u64::from(conversion.size(&["block_ff_dim", "intermediate_size"])?);
    if conversion.flag("block_auto_adjust_ff_dim")? != Some(false) {
        hidden = hidden * 2 / 3;
        if let Some(multiplier) = conversion.config["block_ffn_dim_multiplier"].as_f64() {
            let step = conversion.size(&["block_multiple_of"])?;
            hidden = u64::from((multiplier * hidden as f64) as u32).next_multiple_of(step.into());
        }
    }
    conversion.config["intermediate_size"] = hidden.into();
    convert_config(conversion)
}

fn convert_moe_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "num_dense_layers": 2 }));
    conversion.require("use_expert_bias", json!([true]))?;
    conversion.require("norm_topk_prob", json!([true]))?;
    conversion.require("routed_scaling_factor", json!([1]))?;
    convert_config(conversion)?;
    conversion.copy_sizes(&[("expert_feed_forward_length", "moe_intermediate_size")])?;
    conversion.set("leading_dense_block_count", Value::U32(conversion.count("num_dense_layers")?));
    conversion.set("expert_gating_func", SIGMOID_ROUTER);
    conversion.experts(&["num_experts"])
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "rope_theta": 1e6, "conv_L_cache": 3, "norm_eps": 1e-5 }));
    if let Some(is_tied) = conversion.flag("tie_embedding")? {
        conversion.config["tie_word_embeddings"] = is_tied.into();
    }
    conversion.config["rms_norm_eps"] = conversion.number("norm_eps")?.into();
    conversion.vocabulary.pre_tokenizer = Some("lfm2");
    conversion.require("conv_bias", json!([false]))?;
    conversion.like_llama()?;
    conversion.copy_sizes(&[("shortconv.l_cache", "conv_L_cache")])?;

    let (layers, listed) = (conversion.layers()?, &conversion.config["full_attn_idxs"]);
    let from_indices =
        || Some(listed.as_array()?).map(|all| (0..layers).map(|layer| all.contains(&layer.into())).collect());
    let attend = conversion.layer_kinds("layer_types", ["full_attention", "conv"])?.or_else(from_indices);
    let attend = attend.ok_or_else(|| error!(Damaged, "it has neither layer_types nor full_attn_idxs"))?;
    conversion.set_where("attention.head_count_kv", conversion.size(&["num_key_value_heads"])?, attend);
    Ok(())
}

fn network(model: &mut Builder<'_>, feed_forward: fn(&mut Builder<'_>) -> Result<Part>) -> Result<Network> {
    model.output_norm = "token_embd_norm";
    model.decoder(NormKind::Rms, |layer| {
        let mixer = if layer.count("attention.head_count_kv") == 0 {
            Part::from(convolution(layer)?)
        } else {
            let rope = layer.rope(Pairing::Halves)?;
            let mut attention = layer.attention_with_head_norms(Some(&rope))?;
            attention.scoring.window = layer.window(0);
            attention.into()
        };
        Ok((mixer, feed_forward(layer)?))
    })
}

pub(super) fn convolution(layer: &mut Builder<'_>) -> Result<ShortConvolution> {
    let (width, taps) = (layer.width, layer.size("shortconv.l_cache")?);
    let projection = layer.linear("shortconv.in_proj", &[width, 3 * width])?;
    Ok(ShortConvolution {
        projection: [0, 1, 2].map(|part| projection.part(part * width..(part + 1) * width)),
        convolution: layer.tensor(&layer.in_layer("shortconv.conv.weight"), &[taps, width])?,
        output: layer.linear("shortconv.out_proj", &[width, width])?,
    })
}

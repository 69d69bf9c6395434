//! Nemotron-H: each layer is just one of Mamba-2, attention with no rope, and an MLP or experts with no gate.

use serde_json::{Value as Json, json};

use crate::arch::builder::Builder;
use crate::arch::checkpoint::CheckpointNames;
use crate::arch::config::{Conversion, StateSpaceNames};
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure, error};
use crate::model::Value;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Mamba,
    Attention,
    Mlp,
    Experts,
}

/// The first name is the letter in `hybrid_override_pattern`, and the others are those of `layers_block_type`.
const KINDS: [(Kind, &[&str]); 4] = [
    (Kind::Mamba, &["M", "mamba", "linear_attention"]),
    (Kind::Attention, &["*", "attention", "full_attention"]),
    (Kind::Mlp, &["-", "mlp"]),
    (Kind::Experts, &["E", "moe"]),
];

pub static NEMOTRON_H: Family = Family {
    name: "nemotron_h",
    model_types: &["nemotron_h"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames {
        prefix: "backbone.",
        layer_prefix: "layers.",
        globals: &[("embeddings", "token_embd", same), ("norm_f", "output_norm", same), ("lm_head", "output", same)],
        in_layers: &[&[
            ("norm", "attn_norm", same),
            ("mixer.in_proj", "ssm_in", same),
            ("mixer.conv1d", "ssm_conv1d", taps_or_bias),
            ("mixer.dt_bias", "ssm_dt.bias", same),
            ("mixer.A_log", "ssm_a", decays),
            ("mixer.D", "ssm_d", column),
            ("mixer.norm", "ssm_norm", by_group),
            ("mixer.out_proj", "ssm_out", same),
            // There is no rope, so their order is of no matter. This is the converter's.
            ("mixer.q_proj", "attn_q", rope_neighbours),
            ("mixer.k_proj", "attn_k", rope_neighbours),
            ("mixer.v_proj", "attn_v", same),
            ("mixer.o_proj", "attn_output", same),
            ("mixer.up_proj", "ffn_up", same),
            ("mixer.down_proj", "ffn_down", same),
            ("mixer.gate", "ffn_gate_inp", float32),
            ("mixer.gate.e_score_correction_bias", "exp_probs_b.bias", same),
            ("mixer.experts.*.up_proj", "ffn_up_exps", same),
            ("mixer.experts.*.down_proj", "ffn_down_exps", same),
            ("mixer.experts.up_proj", "ffn_up_exps", same),
            ("mixer.experts.down_proj", "ffn_down_exps", same),
            ("mixer.shared_experts.up_proj", "ffn_up_shexp", same),
            ("mixer.shared_experts.down_proj", "ffn_down_shexp", same),
        ]],
    },
    network,
};

pub static NEMOTRON_H_MOE: Family = Family { name: "nemotron_h_moe", model_types: &[], ..NEMOTRON_H };

/// transformers gives a dense model's config the settings of experts too, so only the layers tell.
pub fn variant(config: &Json) -> &'static Family {
    if kinds(config).is_some_and(|kinds| kinds.contains(&Kind::Experts)) { &NEMOTRON_H_MOE } else { &NEMOTRON_H }
}

fn kinds(config: &Json) -> Option<Vec<Kind>> {
    let kind = |name: &str| Some(KINDS.iter().find(|(_, names)| names.contains(&name))?.0);
    match config["hybrid_override_pattern"].as_str() {
        Some(letters) => letters.chars().map(|letter| kind(&letter.to_string())).collect(),
        None => config["layers_block_type"].as_array()?.iter().map(|name| kind(name.as_str()?)).collect(),
    }
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    let kinds = kinds(&conversion.config);
    let kinds = kinds.ok_or_else(|| {
        error!(Damaged, "neither hybrid_override_pattern nor layers_block_type gives its layers' kinds")
    })?;
    let head_width = conversion.config["attention_head_dim"].as_u64().unwrap_or(128);
    conversion.defaults(json!({ "head_dim": head_width, "layer_norm_epsilon": 1e-5, "norm_topk_prob": true }));
    conversion.config["num_hidden_layers"] = kinds.len().into();
    for (name, allowed) in [
        ("mlp_hidden_act", json!("relu2")),
        ("mamba_hidden_act", json!("silu")),
        ("use_conv_bias", json!(true)),
        ("use_bias", json!(false)),
        ("sliding_window", json!(null)),
        ("moe_latent_size", json!(null)),
    ] {
        conversion.require(name, json!([allowed]))?;
    }
    conversion.sizes_and_heads()?;
    conversion.epsilon(NormKind::Rms, "layer_norm_epsilon")?;
    conversion.epsilon(NormKind::Layer, "layer_norm_epsilon")?;
    conversion.set("rope.scaling.finetuned", Value::Bool(false));
    conversion.vocabulary.pre_tokenizer = Some("pixtral");
    conversion.ignored = &["mtp."];
    if conversion.count("num_nextn_predict_layers")? > 0 {
        conversion.warnings.push("its draft (MTP) layers are left out".into());
    }

    let inner = u64::from(conversion.size(&["mamba_num_heads"])?) * u64::from(conversion.size(&["mamba_head_dim"])?);
    conversion.state_space(
        inner,
        StateSpaceNames { heads: "mamba_num_heads", state: "ssm_state_size", groups: "n_groups", taps: "conv_kernel" },
    )?;
    let are = |wanted| kinds.iter().map(move |&kind| kind == wanted);
    conversion.set_where("attention.head_count_kv", conversion.size(&["num_key_value_heads"])?, are(Kind::Attention));
    if !kinds.contains(&Kind::Experts) {
        conversion.set_where("feed_forward_length", conversion.size(&["intermediate_size"])?, are(Kind::Mlp));
        return Ok(());
    }
    ensure!(
        !kinds.contains(&Kind::Mlp),
        Unsupported,
        "it has layers of experts and dense ones, and llama.cpp takes only one kind"
    );
    conversion.require("n_group", json!([1]))?;
    conversion.require("mlp_bias", json!([false]))?;
    conversion.set_where("feed_forward_length", conversion.size(&["moe_intermediate_size"])?, are(Kind::Experts));
    conversion.experts(&["n_routed_experts"])?;
    conversion.copy_sizes(&[
        ("expert_feed_forward_length", "moe_intermediate_size"),
        ("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"),
    ])?;
    conversion.set("expert_shared_count", Value::U32(1));
    conversion.set("expert_weights_norm", Value::Bool(conversion.flag("norm_topk_prob")? == Some(true)));
    conversion.set("expert_weights_scale", Value::F32(conversion.number("routed_scaling_factor")?.unwrap_or(1.0)));
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    model.ungated_activation = Some(Activation::SquaredRelu);
    model.language_model(NormKind::Rms, |layer| {
        let part: Part = match (layer.count("feed_forward_length"), layer.count("attention.head_count_kv")) {
            (0, 0) => layer.state_space()?.into(),
            (0, _) => layer.attention(None)?.into(),
            _ if layer.count("expert_count") == 0 => layer.mlp(Activation::SquaredRelu)?.into(),
            _ => {
                ensure!(layer.count("moe_latent_size") == 0, Unsupported, "its experts work in a latent space");
                layer.dense_then_experts(Score::Sigmoid, false)?
            }
        };
        Ok(vec![Block::new(layer.layer, Some(layer.norm("attn_norm", layer.width)?), part)])
    })
}

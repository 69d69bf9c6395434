//! DeepSeek-V3, with Kimi K2 and GLM-4.7-Flash: latent attention, a few dense layers, and then experts with a sigmoid
//! router and a shared one.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::arch::vocabulary::GLM_CONVENTIONS;
use crate::error::{Result, ensure};
use crate::model::{Tensor, Value};

pub(super) const LATENT_ATTENTION: &[Rename] = &[
    ("self_attn.q_proj", "attn_q", same),
    ("self_attn.q_a_proj", "attn_q_a", same),
    ("self_attn.q_a_layernorm", "attn_q_a_norm", same),
    ("self_attn.q_b_proj", "attn_q_b", same),
    ("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", same),
    ("self_attn.kv_a_layernorm", "attn_kv_a_norm", same),
    ("self_attn.kv_b_proj", "attn_k_b", |both, sizes| by_head(both, sizes, false)?.transposed()),
    ("self_attn.kv_b_proj", "attn_v_b", |both, sizes| by_head(both, sizes, true)),
    ("self_attn.o_proj", "attn_output", same),
];

pub(super) const SHARED_EXPERT: &[Rename] = &[
    ("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", same),
    ("mlp.shared_experts.gate_proj", "ffn_gate_shexp", same),
    ("mlp.shared_experts.up_proj", "ffn_up_shexp", same),
    ("mlp.shared_experts.down_proj", "ffn_down_shexp", same),
];

pub static DEEPSEEK2: Family = Family {
    name: "deepseek2",
    model_types: &["deepseek_v3", "kimi_k2", "glm4_moe_lite"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[
        NORMS,
        LATENT_ATTENTION,
        GATED_MLP,
        EXPERTS,
        SHARED_EXPERT,
        &draft(same),
    ]),
    network,
};

/// The checkpoint has each head's rows for its key, and then those for its value. This makes a stack of either.
fn by_head(both: Tensor, sizes: Sizes<'_>, is_value: bool) -> Option<Tensor> {
    let keys = sizes.get("attention.key_length_mla")? - sizes.get("rope.dimension_count")?;
    let (period, rank) = (keys + sizes.get("attention.value_length_mla")?, both.row_length());
    let rows = if is_value { keys..period } else { 0..keys };
    both.gather_rows(period, rows.clone())?.reshaped(&[rank, rows.end - rows.start, sizes.get("attention.head_count")?])
}

/// llama.cpp takes a model of these sizes to have no low-rank query, whatever its keys say.
fn ignores_query_rank(layers: usize, vocabulary: usize) -> bool {
    matches!((layers, vocabulary), (26 | 27, _) | (48, 128_256))
}

pub(super) fn convert_config(conversion: &mut Conversion) -> Result<()> {
    if conversion.config["model_type"] == "glm4_moe_lite" {
        conversion.vocabulary = GLM_CONVENTIONS;
        // This model has only the list, and transformers ignores the count.
        conversion.config["first_k_dense_replace"] = 1.into();
        count_dense_layers(conversion)?;
        conversion.defaults(json!({ "routed_scaling_factor": 1.8, "n_group": 1, "topk_group": 1 }));
    }
    conversion.defaults(json!({
        "first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "q_lora_rank": 1536,
    }));
    conversion.require("attention_bias", json!([false]))?;
    conversion.require("rope_interleave", json!([true]))?;
    let (rank, rotated) = (conversion.size(&["kv_lora_rank"])?, conversion.size(&["qk_rope_head_dim"])?);
    conversion.config["head_dim"] = rotated.into();

    conversion.has_own_yarn_bounds = true;
    let rope = conversion.rope_settings()?;
    if rope.kind() != "default" {
        let (weight, is_plain) = (rope.weight("mscale_all_dim")?, rope.weight("attention_factor")?.is_none());
        let is_as_published = rope.kind() == "yarn" && weight.is_some() && weight == rope.weight("mscale")? && is_plain;
        ensure!(
            is_as_published,
            Unsupported,
            "llama.cpp's deepseek2 needs rope_type yarn, with mscale equal to mscale_all_dim and no attention_factor"
        );
        conversion.set("rope.scaling.yarn_log_multiplier", Value::F32((0.1 * rope.number("mscale_all_dim")?) as f32));
    }
    conversion.like_llama()?;
    // For this family llama.cpp takes mscale to be mscale_all_dim, so the magnitude needs no correction.
    conversion.metadata.retain(|key| !key.ends_with(b".attn_factor"));

    let query_rank = conversion.count("q_lora_rank")?;
    let is_ignored = ignores_query_rank(conversion.layers()?, conversion.count("vocab_size")? as usize);
    ensure!(query_rank == 0 || !is_ignored, Unsupported, "llama.cpp ignores q_lora_rank in a model of this depth");
    let sizes = [
        ("attention.head_count_kv", 1),
        ("attention.q_lora_rank", query_rank),
        ("attention.kv_lora_rank", rank),
        ("attention.key_length", rank + rotated),
        ("attention.value_length", rank),
        ("attention.key_length_mla", conversion.size(&["qk_nope_head_dim"])? + rotated),
        ("attention.value_length_mla", conversion.size(&["v_head_dim"])?),
    ];
    sizes.into_iter().for_each(|(setting, size)| conversion.set(setting, Value::U32(size)));
    conversion.size(&["n_shared_experts"])?;
    convert_experts(conversion)
}

/// From `mlp_layer_types`, if the config has that list.
pub(super) fn count_dense_layers(conversion: &mut Conversion) -> Result<()> {
    let Some(are_dense) = conversion.layer_kinds("mlp_layer_types", ["dense", "sparse"])? else { return Ok(()) };
    ensure!(are_dense.iter().rev().is_sorted(), Unsupported, "mlp_layer_types has a dense layer after a sparse one");
    conversion.config["first_k_dense_replace"] = are_dense.iter().filter(|&&is_dense| is_dense).count().into();
    Ok(())
}

/// GLM-4.5 has the same.
pub(super) fn convert_experts(conversion: &mut Conversion) -> Result<()> {
    conversion.require("scoring_func", json!(["sigmoid"]))?;
    conversion.require("topk_method", json!(["noaux_tc"]))?;
    conversion.require("moe_layer_freq", json!([1]))?;
    conversion.experts(&["n_routed_experts", "num_local_experts"])?;
    conversion.copy_sizes(&[
        ("expert_feed_forward_length", "moe_intermediate_size"),
        ("expert_group_count", "n_group"),
        ("expert_group_used_count", "topk_group"),
    ])?;
    // Choosing among all the groups is choosing with none, and llama.cpp aborts on it.
    if conversion.size(&["topk_group"])? == conversion.size(&["n_group"])? {
        ["expert_group_count", "expert_group_used_count"]
            .into_iter()
            .for_each(|key| conversion.set(key, Value::U32(1)));
    }
    conversion.set("leading_dense_block_count", Value::U32(conversion.count("first_k_dense_replace")?));
    conversion.set("expert_shared_count", Value::U32(conversion.count("n_shared_experts")?));
    conversion.set("expert_gating_func", SIGMOID_ROUTER);
    conversion.set("expert_weights_scale", Value::F32(conversion.number("routed_scaling_factor")?.unwrap_or(1.0)));
    conversion.set("expert_weights_norm", Value::Bool(conversion.flag("norm_topk_prob")?.unwrap_or(true)));
    Ok(())
}

/// A value of `expert_gating_func`.
pub(super) const SIGMOID_ROUTER: Value = Value::U32(2);

pub(super) fn network(model: &mut Builder<'_>) -> Result<Network> {
    let is_latent = model.get("attention.key_length_mla").is_some();
    ensure!(
        is_latent || !model.has("attn_kv_b"),
        Unsupported,
        "it was converted before llama.cpp had latent attention"
    );
    let weight = model.number("rope.scaling.yarn_log_multiplier").map_or(0.0, |multiplier| multiplier / 0.1);
    let mut rope = model.rope_over(Pairing::Neighbours, model.size("rope.dimension_count")?, 0.0)?;
    if weight > 0.0 && rope.yarn.is_some() {
        rope.magnitude /= Rope::yarn_magnitude(rope.stretch, 1.0);
    }
    let magnitude = rope.magnitude * Rope::yarn_magnitude(rope.stretch, weight);
    if rope.stretch != 1.0 && rope.yarn.is_none() {
        model.omit("its rope scaling is not YaRN".into());
    }
    // GLM-4.7-Flash was first converted with no key for its router, and llama.cpp knows it by these sizes.
    let is_glm = (47..=48).contains(&model.main_layers()?) && model.count("vocab_size") == 154_880;
    let growth = model.number("attention.temperature_scale");
    let period = growth.map(|_| model.size("attention.temperature_length")).transpose()?;
    let temperature = growth.zip(period).map(|(growth, period)| Temperature { growth, period });
    model.decoder(NormKind::Rms, |layer| {
        let mut attention = latent_attention(layer, &rope, magnitude)?;
        attention.scoring.temperature = temperature;
        Ok((attention, layer.dense_then_experts(if is_glm { Score::Sigmoid } else { Score::Softmax }, false)?))
    })
}

fn latent_attention(layer: &mut Builder<'_>, rope: &Rope, magnitude: f32) -> Result<LatentAttention> {
    let (width, heads, rank) =
        (layer.width, layer.size("attention.head_count")?, layer.size("attention.kv_lora_rank")?);
    let (key_width, value_width) = (layer.size("attention.key_length_mla")?, layer.size("attention.value_length_mla")?);
    ensure!(key_width > rope.width, Unsupported, "its keys are no wider than their rotated part");
    let (query_latent, query) = match layer.count("attention.q_lora_rank") {
        _ if ignores_query_rank(layer.main_layers()?, layer.count("vocab_size")) => {
            (None, layer.linear("attn_q", &[width, heads * key_width])?)
        }
        0 => (None, layer.linear("attn_q", &[width, heads * key_width])?),
        rank => {
            let latent = (layer.linear("attn_q_a", &[width, rank])?, layer.norm("attn_q_a_norm", rank)?);
            (Some(latent), layer.linear("attn_q_b", &[rank, heads * key_width])?)
        }
    };
    Ok(LatentAttention {
        query_latent,
        query,
        key: layer.linear("attn_kv_a_mqa", &[width, rank + rope.width])?,
        latent_norm: layer.norm("attn_kv_a_norm", rank)?,
        absorb_query: layer.linear("attn_k_b", &[key_width - rope.width, rank, heads])?,
        expand_value: layer.linear("attn_v_b", &[rank, value_width, heads])?,
        rope: rope.clone(),
        scoring: Scoring::scaled(magnitude * magnitude / (key_width as f32).sqrt()),
        output: layer.linear("attn_output", &[heads * value_width, width])?,
        indexer: None,
    })
}

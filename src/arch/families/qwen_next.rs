//! Qwen3-Next, and Qwen3.5 and 3.6, dense and with experts: delta nets, with gated attention in every fourth layer.
//!
//! Checkpoints group a delta net's value heads by key head. A GGUF of Qwen3.5 tiles them: with `K` key heads and `r` value
//! heads to each, head `k * r + j` moves to `j * K + k`.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::{Function, Tensor, Value};

/// A head's state is a square of this side. Published models have 128.
const MAX_HEAD_WIDTH: usize = 1024;

const GROUPED: &[Rename] = &[
    ("linear_attn.in_proj_qkvz", "attn_qkv", |all, sizes| ungrouped(all, sizes, &[0, 1, 2])),
    ("linear_attn.in_proj_qkvz", "attn_gate", |all, sizes| ungrouped(all, sizes, &[3])),
    ("linear_attn.in_proj_ba", "ssm_ba", same),
    ("linear_attn.conv1d", "ssm_conv1d", taps),
    ("linear_attn.A_log", "ssm_a", |logs, _| logs.mapped(Function::MinusExp)),
    ("linear_attn.dt_bias", "ssm_dt.bias", same),
    ("linear_attn.norm", "ssm_norm", same),
    ("linear_attn.out_proj", "ssm_out", same),
];

const TILED: &[Rename] = &[
    ("linear_attn.in_proj_qkv", "attn_qkv", tiled_after_keys),
    ("linear_attn.in_proj_z", "attn_gate", |gate, sizes| tiled(gate, sizes, 0, sizes.get("ssm.state_size")?)),
    ("linear_attn.in_proj_b", "ssm_beta", tiled_scalars),
    ("linear_attn.in_proj_a", "ssm_alpha", tiled_scalars),
    ("linear_attn.conv1d", "ssm_conv1d", |kernel, sizes| tiled_after_keys(taps(kernel, sizes)?, sizes)),
    ("linear_attn.A_log", "ssm_a", |logs, sizes| tiled_scalars(logs, sizes)?.mapped(Function::MinusExp)),
    ("linear_attn.dt_bias", "ssm_dt.bias", tiled_scalars),
    ("linear_attn.norm", "ssm_norm", same),
    ("linear_attn.out_proj", "ssm_out", |output, sizes| {
        output.gather_columns(sizes.get("ssm.state_size")?, sizes.get("ssm.time_step_rank")?, tiled_heads(sizes)?)
    }),
];

const SHARED_EXPERT: &[Rename] = &[
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp", float32),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp", same),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp", same),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp", same),
];

const NORMS: &[Rename] = &post_attention_norms(plus_one);
const HEAD_NORMS: &[Rename] = &head_norms(plus_one);
const DRAFT: &[Rename] = &draft(plus_one);
const GLOBALS: &[Rename] = &globals(plus_one);

pub static QWEN3_NEXT: Family = Family {
    name: "qwen3next",
    model_types: &["qwen3_next"],
    tied_by_default: false,
    convert_config: |conversion| convert_config(conversion).and_then(|()| convert_experts(conversion)),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, GROUPED, EXPERTS, SHARED_EXPERT, DRAFT])
        .with_globals(GLOBALS),
    network: |model| network(model, false, experts),
};

pub static QWEN35: Family = Family {
    name: "qwen35",
    model_types: &["qwen3_5_text"],
    tied_by_default: false,
    convert_config: convert_qwen35_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, TILED, GATED_MLP, DRAFT])
        .with_globals(GLOBALS),
    network: |model| network(model, true, |layer| Ok(layer.swiglu()?.into())),
};

pub static QWEN35_MOE: Family = Family {
    name: "qwen35moe",
    model_types: &["qwen3_5_moe_text"],
    tied_by_default: false,
    convert_config: |conversion| convert_qwen35_config(conversion).and_then(|()| convert_experts(conversion)),
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION, HEAD_NORMS, TILED, EXPERTS, SHARED_EXPERT, DRAFT])
        .with_globals(GLOBALS),
    network: |model| network(model, true, experts),
};

/// For each place in the tiled order, the checkpoint's value head.
fn tiled_heads(sizes: Sizes<'_>) -> Option<impl Iterator<Item = u64> + use<>> {
    let (keys, values) = (sizes.get("ssm.group_count")?, sizes.get("ssm.time_step_rank")?);
    Some((0..values).map(move |head| head % keys * (values / keys) + head / keys))
}

/// For a tensor that has `first` other rows, and then `each` for every value head.
fn tiled(tensor: Tensor, sizes: Sizes<'_>, first: u64, each: u64) -> Option<Tensor> {
    let heads = tiled_heads(sizes)?.flat_map(|head| first + head * each..first + (head + 1) * each);
    tensor.gather_rows(first + each * sizes.get("ssm.time_step_rank")?, (0..first).chain(heads))
}

fn tiled_scalars(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    tiled(tensor, sizes, 0, 1)
}

fn tiled_after_keys(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    let width = sizes.get("ssm.state_size")?;
    tiled(tensor, sizes, 2 * width * sizes.get("ssm.group_count")?, width)
}

/// Qwen3-Next has four parts for each key head: its query, its key, its values and their gates. This takes some parts
/// of all heads, one part after another.
fn ungrouped(all: Tensor, sizes: Sizes<'_>, parts: &[usize]) -> Option<Tensor> {
    let (keys, width) = (sizes.get("ssm.group_count")?, sizes.get("ssm.state_size")?);
    let values = sizes.get("ssm.inner_size")? / keys;
    let starts = [0, width, 2 * width, 2 * width + values, 2 * width + 2 * values];
    let of_part = |&part: &usize| {
        (0..keys).flat_map(move |head| (starts[part]..starts[part + 1]).map(move |row| head * starts[4] + row))
    };
    all.gather_rows(keys * starts[4], parts.iter().flat_map(of_part))
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "partial_rotary_factor": 0.25, "full_attention_interval": 4, "head_dim": 256 }));
    conversion.require("attention_bias", json!([false]))?;
    conversion.require("attn_output_gate", json!([true]))?;
    conversion.like_llama_with_partial_rope()?;
    let (width, heads) = (conversion.size(&["linear_key_head_dim"])?, conversion.size(&["linear_num_value_heads"])?);
    conversion.require("linear_value_head_dim", json!([width]))?;
    conversion.copy_sizes(&[
        ("ssm.conv_kernel", "linear_conv_kernel_dim"),
        ("ssm.state_size", "linear_key_head_dim"),
        ("ssm.group_count", "linear_num_key_heads"),
        ("ssm.time_step_rank", "linear_num_value_heads"),
    ])?;
    conversion.set("ssm.inner_size", Value::U32(width.saturating_mul(heads)));
    let period = conversion.full_attention_period("linear_attention", "full_attention_interval")?;
    conversion.set("full_attention_interval", Value::U32(period));
    Ok(())
}

/// Its rope takes pairs in turn from three sections, for time, height and width, which are all the position in text.
fn convert_qwen35_config(conversion: &mut Conversion) -> Result<()> {
    convert_config(conversion)?;
    conversion.rope_sections([11, 11, 10])
}

fn convert_experts(conversion: &mut Conversion) -> Result<()> {
    conversion.copy_sizes(&[("expert_shared_feed_forward_length", "shared_expert_intermediate_size")])?;
    super::qwen::convert_experts(conversion)
}

fn network(
    model: &mut Builder<'_>,
    are_tiled: bool,
    feed_forward: fn(&mut Builder<'_>) -> Result<Part>,
) -> Result<Network> {
    let (rope, period) = (model.partial_rope(Pairing::Halves)?, model.size_or("full_attention_interval", 4)?);
    model.feed_forward_norm = "post_attention_norm";
    model.decoder(NormKind::Rms, |layer| {
        let mixer = if layer.flag("attention.recurrent_layers").unwrap_or(!(layer.layer + 1).is_multiple_of(period)) {
            Part::from(delta_net(layer, are_tiled)?)
        } else {
            let attention = layer.attention_with(layer.heads()?, true, Some(&rope))?;
            layer.with_head_norms(attention)?.into()
        };
        Ok((mixer, feed_forward(layer)?))
    })
}

fn delta_net(layer: &mut Builder<'_>, are_tiled: bool) -> Result<DeltaNet> {
    let (key, value) = (layer.size("ssm.group_count")?, layer.size("ssm.time_step_rank")?);
    let heads = DeltaHeads { key, value, width: layer.size("ssm.state_size")?, are_tiled };
    ensure!(value.is_multiple_of(key), Unsupported, "its value heads are not a multiple of its key heads");
    ensure!(heads.width <= MAX_HEAD_WIDTH, Unsupported, "its ssm.state_size is above {MAX_HEAD_WIDTH}");
    let is_early = layer.has("ssm_in") && !layer.has("attn_qkv");
    ensure!(!is_early, Unsupported, "it has ssm_in, as only the first conversions of this family do");
    let (width, values, channels) = (layer.width, value * heads.width, (2 * key + value) * heads.width);
    let [projection, gate] = apart_or_joined(layer, [("attn_qkv", channels), ("attn_gate", values)], "attn_qkv_gate")?;
    let rates = if are_tiled {
        let [beta, alpha] = apart_or_joined(layer, [("ssm_beta", value), ("ssm_alpha", value)], "ssm_beta_alpha")?;
        Rates::Apart { beta, alpha: alpha.into() }
    } else {
        Rates::ByKeyHead(layer.linear("ssm_ba", &[width, 2 * value])?)
    };
    Ok(DeltaNet {
        heads,
        projection,
        convolution: layer.tensor(&layer.in_layer("ssm_conv1d.weight"), &[layer.size("ssm.conv_kernel")?, channels])?,
        rates,
        decay: layer.tensor(&layer.in_layer("ssm_a"), &[value])?,
        decay_bias: layer.tensor(&layer.in_layer("ssm_dt.bias"), &[value])?,
        norm: layer.norm("ssm_norm", heads.width)?,
        gate,
        output: layer.linear("ssm_out", &[values, width])?,
    })
}

/// llama.cpp's converter joins two such matrices in the dense models. qtool does not, since b9222 lacks those names.
fn apart_or_joined(layer: &mut Builder<'_>, parts: [(&str, usize); 2], joined: &str) -> Result<[Linear; 2]> {
    let (width, [(first, first_rows), (second, second_rows)]) = (layer.width, parts);
    if !layer.has(joined) {
        return Ok([layer.linear(first, &[width, first_rows])?, layer.linear(second, &[width, second_rows])?]);
    }
    let both = layer.linear(joined, &[width, first_rows + second_rows])?;
    Ok([both.part(0..first_rows), both.part(first_rows..both.outputs())])
}

fn experts(layer: &mut Builder<'_>) -> Result<Part> {
    let experts = layer.experts("expert_feed_forward_length", Activation::Silu)?;
    let shared = Some(layer.shared_expert(layer.size("expert_shared_feed_forward_length")?)?);
    Ok(Experts { shared, shared_gate: Some(layer.linear("ffn_gate_inp_shexp", &[layer.width, 1])?), ..experts }.into())
}

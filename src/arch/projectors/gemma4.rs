//! Gemma 4: an encoder with Gemma's own layers for pictures and, in the smaller models, a Conformer for sound.

use serde_json::json;

use super::config::Surroundings;
use super::projector::Projector;
use super::tower::{Blocks, Tower, by_colour};
use crate::arch::config::{Conversion, optional_size};
use crate::arch::layout::{Sizes, float32, same, taps};
use crate::error::{Context, Result};
use crate::model::{Function, Tensor, Value};

/// The side of a square of patches, where no key gives it.
const USUAL_POOLING: u32 = 3;

pub static GEMMA4: Projector = Projector { model_types: &["gemma4"], convert_config, towers: &[VISION, AUDIO] };

const VISION: Tower = Tower {
    kind: "gemma4v",
    globals: &[&[
        ("vision_tower.patch_embedder.input_proj", "v.patch_embd", by_colour),
        ("vision_tower.patch_embedder.position_embedding_table", "v.position_embd.weight", float32),
        ("vision_tower.std_bias", "v.std_bias", same),
        ("vision_tower.std_scale", "v.std_scale", same),
        ("embed_vision.embedding_projection", "mm.input_projection", float32),
    ]],
    blocks: &[Blocks::vision(
        "vision_tower.encoder.layers.",
        &[&[
            ("input_layernorm", "ln1", same),
            ("self_attn.q_proj", "attn_q", same),
            ("self_attn.q_norm", "attn_q_norm", same),
            ("self_attn.k_proj", "attn_k", same),
            ("self_attn.k_norm", "attn_k_norm", same),
            ("self_attn.v_proj", "attn_v", same),
            ("self_attn.o_proj", "attn_out", same),
            ("post_attention_layernorm", "attn_post_norm", same),
            ("pre_feedforward_layernorm", "ln2", same),
            ("mlp.gate_proj", "ffn_gate", same),
            ("mlp.up_proj", "ffn_up", same),
            ("mlp.down_proj", "ffn_down", same),
            ("post_feedforward_layernorm", "ffn_post_norm", same),
            ("layer_scalar", "out_scale.weight", same),
        ]],
    )],
    optional: &["v.std_bias", "v.std_scale", "out_scale.weight"],
    last: ("mm.input_projection.weight", 1),
    families: &["gemma4"],
    ..Tower::VISION
};

const AUDIO: Tower = Tower {
    kind: "gemma4a",
    sense: "audio",
    globals: &[&[
        ("audio_tower.subsample_conv_projection.layer0.conv", "a.conv1d.0", float32),
        ("audio_tower.subsample_conv_projection.layer0.norm", "a.conv1d.0.norm", same),
        ("audio_tower.subsample_conv_projection.layer1.conv", "a.conv1d.1", float32),
        ("audio_tower.subsample_conv_projection.layer1.norm", "a.conv1d.1.norm", same),
        ("audio_tower.subsample_conv_projection.input_proj_linear", "a.input_projection", same),
        ("audio_tower.output_proj", "a.pre_encode.out", same),
        ("embed_audio.embedding_projection", "mm.a.input_projection", same),
    ]],
    blocks: &[Blocks {
        theirs: "audio_tower.layers.",
        ours: "a.blk.",
        numbers: None,
        renames: &[&[
            ("feed_forward1.pre_layer_norm", "ffn_norm", same),
            ("feed_forward1.ffw_layer_1", "ffn_up", same),
            ("feed_forward1.ffw_layer_2", "ffn_down", same),
            ("feed_forward1.post_layer_norm", "ffn_post_norm", same),
            ("norm_pre_attn", "attn_pre_norm", same),
            ("self_attn.q_proj", "attn_q", same),
            ("self_attn.k_proj", "attn_k", same),
            ("self_attn.v_proj", "attn_v", same),
            ("self_attn.relative_k_proj", "attn_k_rel", same),
            ("self_attn.per_dim_scale", "per_dim_scale.weight", softplus),
            ("self_attn.post", "attn_out", same),
            ("norm_post_attn", "attn_post_norm", same),
            // llama.cpp has these two names the other way round.
            ("lconv1d.pre_layer_norm", "conv_norm", same),
            ("lconv1d.conv_norm", "norm_conv", same),
            ("lconv1d.linear_start", "conv_pw1", same),
            ("lconv1d.depthwise_conv1d", "conv_dw", taps),
            ("lconv1d.linear_end", "conv_pw2", same),
            ("feed_forward2.pre_layer_norm", "ffn_norm_1", same),
            ("feed_forward2.ffw_layer_1", "ffn_up_1", same),
            ("feed_forward2.ffw_layer_2", "ffn_down_1", same),
            ("feed_forward2.post_layer_norm", "ffn_post_norm_1", same),
            ("norm_out", "ln2", same),
        ]],
    }],
    last: ("mm.a.input_projection.weight", 1),
    families: &["gemma4"],
    ..Tower::VISION
};

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    conversion.defaults(json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
        "num_key_value_heads": 12, "head_dim": 64, "patch_size": 16, "rms_norm_eps": 1e-6,
    }));
    // llama.cpp needs the key, and sizes each picture by itself.
    conversion.config["image_size"] = 224.into();
    conversion.require_rope_base(100.0)?;
    conversion.gelu("hidden_activation")?;
    conversion.vision_encoder("rms_norm_eps", processor)?;
    if let Some(pooling) =
        optional_size(&conversion.config, &["pooling_kernel_size"])?.filter(|&it| it != USUAL_POOLING)
    {
        conversion.set("vision.projector.scale_factor", Value::U32(pooling));
    }
    if !model["audio_config"].is_object() {
        return Ok(());
    }
    conversion.with_config(&model["audio_config"], convert_audio_config).context("audio_config")
}

fn convert_audio_config(audio: &mut Conversion) -> Result<()> {
    let fixed = json!({
        "hidden_act": "silu", "residual_weight": 0.5, "rms_norm_eps": 1e-6, "attention_logit_cap": 50,
        "attention_chunk_size": 12, "attention_context_left": 13, "attention_context_right": 0, "conv_kernel_size": 5,
    });
    for (setting, only) in fixed.as_object().into_iter().flatten() {
        audio.require(setting, json!([only]))?;
    }
    audio.defaults(json!({
        "hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "rms_norm_eps": 1e-6, "input_feat_size": 128,
    }));
    audio.copy_sizes(&[("audio.num_mel_bins", "input_feat_size")])?;
    audio.encoder("audio", "rms_norm_eps")
}

fn softplus(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    tensor.mapped(Function::Softplus)
}

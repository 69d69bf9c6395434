//! ModernBERT: an encoder with rope, a gated MLP, and a window on both sides in most layers.

use serde_json::json;

use crate::arch::builder::{Builder, Classifier};
use crate::arch::checkpoint::CheckpointNames;
use crate::arch::config::{Conversion, RopeSettings};
use crate::arch::family::Family;
use crate::arch::layout::same;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::Value;

const PERIOD: usize = 3;

pub static MODERN_BERT: Family = Family {
    name: "modern-bert",
    model_types: &["modernbert"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames {
        prefix: "model.",
        layer_prefix: "layers.",
        globals: &[
            ("embeddings.tok_embeddings", "token_embd", same),
            ("embeddings.norm", "token_embd_norm", same),
            ("final_norm", "output_norm", same),
            ("head.dense", "cls", same),
            ("head.norm", "cls.norm", same),
            ("classifier", "cls.output", same),
        ],
        in_layers: &[&[
            ("attn_norm", "attn_norm", same),
            ("attn.Wqkv", "attn_qkv", same),
            ("attn.Wo", "attn_output", same),
            ("mlp_norm", "ffn_norm", same),
            ("mlp.Wi", "ffn_up", same),
            ("mlp.Wo", "ffn_down", same),
        ]],
    },
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({
        "norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": PERIOD, "global_rope_theta": 160_000,
        "local_rope_theta": 10_000, "hidden_activation": "gelu", "classifier_activation": "gelu", "classifier_pooling": "cls",
    }));
    for name in ["attention_bias", "mlp_bias", "norm_bias"] {
        conversion.require(name, json!([false]))?;
    }
    conversion.epsilon(NormKind::Layer, "norm_eps")?;
    conversion.vocabulary.pre_tokenizer = Some("modern-bert");
    copy_activation(conversion, "hidden_activation", "hidden_activation")?;
    if conversion.text_encoder()? {
        conversion.require("classifier_bias", json!([false]))?;
        conversion.require("classifier_pooling", json!(["cls", "mean"]))?;
        let pool =
            if conversion.config["classifier_pooling"] == "mean" { pooling_type::MEAN } else { pooling_type::FIRST };
        conversion.set("classifier.pooling_type", Value::U32(pool));
        copy_activation(conversion, "classifier.activation", "classifier_activation")?;
    } else {
        conversion.ignored = &["head.", "decoder."];
    }

    let period = match conversion.layer_kinds("layer_types", ["full_attention", "sliding_attention"])? {
        None => conversion.size(&["global_attn_every_n_layers"])?,
        Some(are_full) => {
            let period = 1 + are_full[1..].iter().take_while(|&&is_full| !is_full).count();
            let is_regular = (0usize..).zip(are_full).all(|(layer, is_full)| layer.is_multiple_of(period) == is_full);
            ensure!(
                is_regular,
                Unsupported,
                "layer_types does not have full attention first and then at even intervals"
            );
            period as u32
        }
    };
    if period > 1 {
        conversion.copy_sizes(&[("attention.sliding_window", "local_attention")])?;
        conversion.set("attention.sliding_window_pattern", Value::U32(period));
    }
    for (key, kind, older) in [
        ("rope.freq_base", "full_attention", "global_rope_theta"),
        ("rope.freq_base_swa", "sliding_attention", "local_rope_theta"),
    ] {
        let config = &conversion.config;
        let rope = RopeSettings::gather(config, older, &[("rope_parameters", &config["rope_parameters"][kind])])?;
        ensure!(
            rope.kind() == "default",
            Unsupported,
            "rope_type is {:?}, and llama.cpp has plain rope here",
            rope.kind()
        );
        rope.require_whole_heads()?;
        conversion.set(key, Value::F32(rope.base()? as f32));
    }
    conversion.set("rope.scaling.type", "none".into());
    Ok(())
}

fn copy_activation(conversion: &mut Conversion, ours: &str, theirs: &str) -> Result<()> {
    conversion.require(theirs, json!(["gelu", "silu"]))?;
    if conversion.config[theirs] == "silu" {
        conversion.warnings.push(format!("{theirs} is silu, which llama.cpp b9222 ignores; it needs a newer one"));
    }
    let name = Value::from(conversion.config[theirs].as_str().unwrap_or("gelu"));
    conversion.set(ours, name);
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let (width, embedding, activation) =
        (model.width, model.embedding()?, model.activation("hidden_activation", Activation::Gelu)?);
    ensure!(model.count("decision.block_count") == 0, Unsupported, "it has a decision head");
    let full = model.rope(Pairing::Halves)?;
    let sliding = model.sliding_rope(Pairing::Halves, full.width)?;
    let mut blocks = model.layers(|layer| {
        let norm = |layer: &mut Builder<'_>, stem| layer.named_norm(NormKind::Layer, &layer.in_layer(stem), width);
        let window = layer.window_after_full_layers(PERIOD);
        let mut attention = layer.attention(Some(if window.is_some() { &sliding } else { &full }))?;
        attention.scoring = Scoring { window, ..attention.scoring }.both_ways();
        // The first layer takes the embedding's norm for its own.
        let attention_norm =
            if layer.layer > 0 || layer.has("attn_norm") { Some(norm(layer, "attn_norm")?) } else { None };
        let mlp = Block::new(layer.layer, Some(norm(layer, "ffn_norm")?), layer.fused_mlp(activation)?);
        Ok(vec![Block::new(layer.layer, attention_norm, attention), mlp])
    })?;
    blocks[0].stream_norm = Some(model.named_norm(NormKind::Layer, "token_embd_norm", width)?);
    let norm = model.named_norm(NormKind::Layer, "output_norm", width)?;
    let head = model.pooling(Classifier { pool: Pool::Mean, activation: Activation::Gelu, product: Pooled::Scores })?;
    model.network(embedding, blocks, norm, head)
}

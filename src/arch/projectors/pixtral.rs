//! Pixtral, whose encoder is a Llama with rope in two dimensions, and Mistral 3, which also merges squares of patches.

use serde_json::json;

use super::config::Surroundings;
use super::projector::Projector;
use super::tower::{Blocks, Tower};
use crate::arch::config::Conversion;
use crate::arch::layout::{Sizes, float32, same, with_rope_neighbours};
use crate::error::{Result, ensure};
use crate::model::{Tensor, Value};

pub static PIXTRAL: Projector = Projector {
    model_types: &["llava", "mistral3"],
    convert_config,
    towers: &[Tower {
        kind: "pixtral",
        globals: &[&[
            ("vision_tower.patch_conv", "v.patch_embd", float32),
            ("vision_tower.ln_pre", "v.pre_ln", same),
            ("multi_modal_projector.norm", "mm.input_norm", same),
            ("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", float32),
            ("multi_modal_projector.linear_1", "mm.1", same),
            ("multi_modal_projector.linear_2", "mm.2", same),
        ]],
        blocks: &[Blocks::vision(
            "vision_tower.transformer.layers.",
            &[&[
                ("attention_norm", "ln1", same),
                ("attention.q_proj", "attn_q", rope_neighbours),
                ("attention.k_proj", "attn_k", rope_neighbours),
                ("attention.v_proj", "attn_v", same),
                ("attention.o_proj", "attn_out", same),
                ("ffn_norm", "ln2", same),
                ("feed_forward.gate_proj", "ffn_gate", same),
                ("feed_forward.up_proj", "ffn_up", same),
                ("feed_forward.down_proj", "ffn_down", same),
            ]],
        )],
        optional: &["mm.input_norm", "mm.patch_merger"],
        embeddings: &[("v.token_embd.img_break", "[IMG_BREAK]")],
        last: ("mm.2.weight", 1),
        ..Tower::VISION
    }],
};

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    let kind = &conversion.config["model_type"];
    ensure!(kind == "pixtral", Unsupported, "its encoder is {kind}, and qtool imports only \"pixtral\" there");
    conversion.defaults(json!({
        "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
        "image_size": 1024, "patch_size": 16, "layer_norm_eps": 1e-5,
    }));
    conversion.require_rope_base(1e4)?;
    if conversion.config["hidden_act"] == "silu" {
        conversion.set("use_silu", Value::Bool(true));
    } else {
        conversion.gelu("hidden_act")?;
    }
    conversion.vision_encoder("layer_norm_eps", processor)?;
    conversion.with_config(model, |model| {
        if model.config["model_type"] == "llava" {
            model.defaults(json!({ "vision_feature_layer": -2, "vision_feature_select_strategy": "default" }));
        } else {
            model.defaults(json!({ "spatial_merge_size": 2 }));
            model.copy_sizes(&[("vision.spatial_merge_size", "spatial_merge_size")])?;
        }
        model.require("vision_feature_layer", json!([-1]))?;
        model.require("vision_feature_select_strategy", json!(["full"]))?;
        model.require("projector_hidden_act", json!(["gelu"]))
    })
}

fn rope_neighbours(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    with_rope_neighbours(tensor, sizes.get("vision.embedding_length")? / sizes.get("vision.attention.head_count")?)
}

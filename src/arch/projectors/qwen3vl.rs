//! Qwen3-VL and Qwen3.5. In the first, some blocks' outputs have mergers of their own, and go to the text model's first layers.

use serde_json::json;

use super::config::Surroundings;
use super::projector::Projector;
use super::tower::{Blocks, Tower};
use crate::arch::config::Conversion;
use crate::arch::layout::{Sizes, float32, same};
use crate::error::{Result, ensure};
use crate::model::{Array, Metadata, Tensor, Value};

pub static QWEN3_VL: Projector = Projector {
    model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    convert_config,
    towers: &[Tower {
        kind: "qwen3vl_merger",
        globals: &[&[
            ("visual.patch_embed.proj.weight", "v.patch_embd.weight", frame::<0>),
            ("visual.patch_embed.proj.weight", "v.patch_embd.weight.1", frame::<1>),
            ("visual.patch_embed.proj.bias", "v.patch_embd.bias", same),
            ("visual.pos_embed", "v.position_embd", float32),
            ("visual.merger.norm", "v.post_ln", same),
            ("visual.merger.linear_fc1", "mm.0", same),
            ("visual.merger.linear_fc2", "mm.2", same),
        ]],
        blocks: &[
            Blocks::vision(
                "visual.blocks.",
                &[&[
                    ("norm1", "ln1", same),
                    ("attn.qkv", "attn_qkv", same),
                    ("attn.proj", "attn_out", same),
                    ("norm2", "ln2", same),
                    ("mlp.linear_fc1", "ffn_up", same),
                    ("mlp.linear_fc2", "ffn_down", same),
                ]],
            ),
            Blocks {
                theirs: "visual.deepstack_merger_list.",
                ours: "v.deepstack.",
                numbers: Some(deepstack_blocks),
                renames: &[&[("norm", "norm", same), ("linear_fc1", "fc1", same), ("linear_fc2", "fc2", same)]],
            },
        ],
        last: ("mm.2.weight", 1),
        families: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
        ..Tower::VISION
    }],
};

/// Those of the encoder's blocks that have a merger.
pub fn deepstack_blocks(metadata: &Metadata) -> Vec<u64> {
    let flags = metadata.array("clip.vision.is_deepstack_layers").into_iter().flat_map(Array::iter);
    (0..).zip(flags).filter(|(_, flag)| *flag == Value::Bool(true)).map(|(number, _)| number).collect()
}

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    let is_deep = model["model_type"].as_str().is_some_and(|name| name.starts_with("qwen3_vl"));
    conversion.defaults(json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
        "num_position_embeddings": 2304, "deepstack_visual_indexes": if is_deep { &[8, 16, 24][..] } else { &[] },
    }));
    for (setting, only) in [("in_channels", 3), ("spatial_merge_size", 2), ("temporal_patch_size", 2)] {
        conversion.require(setting, json!([only]))?;
    }
    conversion.require_rope_base(1e4)?;
    conversion.gelu("hidden_act")?;
    let side = conversion.size(&["num_position_embeddings"])?.isqrt();
    conversion.config["image_size"] = (u64::from(side) * u64::from(conversion.size(&["patch_size"])?)).into();
    conversion.config["num_hidden_layers"] = conversion.size(&["depth"])?.into();
    conversion.config["num_attention_heads"] = conversion.size(&["num_heads"])?.into();
    // transformers has no setting for it.
    conversion.config["layer_norm_eps"] = 1e-6.into();
    conversion.vision_encoder("layer_norm_eps", processor)?;
    conversion.set("vision.spatial_merge_size", Value::U32(2));

    let (given, blocks) = (&conversion.config["deepstack_visual_indexes"], conversion.layers()?);
    let deep: Vec<usize> = serde_json::from_value(given.clone()).unwrap_or(vec![blocks]);
    let is_rising = deep.iter().chain([&blocks]).is_sorted_by(|one, next| one < next);
    ensure!(is_rising, Damaged, "deepstack_visual_indexes is {given}, and not a rising list of its {blocks} blocks");
    let flags = (0..blocks).map(|block| Value::Bool(deep.contains(&block)));
    conversion.set("vision.is_deepstack_layers", Value::array(flags));
    Ok(())
}

/// The kernel spans two frames of a video, and ggml's tensors have only four dimensions.
fn frame<const FRAME: u64>(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    let [across, down, 2, colours, width] = *tensor.shape() else { return None };
    let squares = tensor.decoded()?.reshaped(&[across * down, 2 * colours * width])?;
    squares.gather_rows(2, [FRAME].into_iter())?.reshaped(&[across, down, colours, width])
}

//! LFM2-VL: SigLIP 2, which takes pictures of any shape, and two matrices over each square of patches.

use serde_json::{Value as Json, json};

use super::config::Surroundings;
use super::projector::Projector;
use super::siglip;
use super::tower::{Tower, by_colour};
use crate::arch::config::{Conversion, optional_size};
use crate::arch::layout::same;
use crate::error::{Result, bail, ensure};
use crate::model::Value;

pub static LFM2: Projector = Projector {
    model_types: &["lfm2_vl"],
    convert_config,
    towers: &[Tower {
        kind: "lfm2",
        globals: &[
            &siglip::globals(by_colour),
            &[
                ("multi_modal_projector.layer_norm", "mm.input_norm", same),
                ("multi_modal_projector.linear_1", "mm.1", same),
                ("multi_modal_projector.linear_2", "mm.2", same),
            ],
        ],
        blocks: &[siglip::BLOCKS],
        idle_blocks: 1,
        optional: &["mm.input_norm"],
        unused: &[siglip::HEAD],
        last: ("mm.2.weight", 1),
        families: &["lfm2", "lfm2moe"],
        ..Tower::VISION
    }],
};

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    // llama.cpp needs the key, and sizes each picture by itself.
    conversion.config["image_size"] = 256.into();
    siglip::convert_config(conversion, processor)?;
    conversion.set_size("vision.projector.scale_factor", (model, "downsample_factor"), 2)?;
    conversion.with_config(model, |model| {
        model.require("projector_hidden_act", json!(["gelu"]))?;
        model.require("projector_bias", json!([true]))?;
        model.require("vision_feature_layer", json!([-1, -2]))
    })?;
    if model["vision_feature_layer"] == -2 {
        conversion.set("vision.block_count", Value::U32(conversion.layers()? as u32 - 1));
    }
    conversion.with_config(processor, convert_tiling)
}

fn convert_tiling(processor: &mut Conversion) -> Result<()> {
    // The numbers are Pillow's.
    match (&processor.config["resample"], processor.config["resample"].as_u64()) {
        (Json::Null, _) => {}
        (_, Some(number @ 1..=3)) => {
            processor.set("vision.image_resize_algo", ["lanczos", "bilinear", "bicubic"][number as usize - 1].into());
        }
        (other, _) => bail!(Unsupported, "resample is {other}, and llama.cpp has only 1, 2 and 3"),
    }
    let is_split = processor.flag("do_image_splitting")? != Some(false);
    let tiles = |name, usual| {
        if is_split { Ok(optional_size(&processor.config, &[name])?.unwrap_or(usual)) } else { Result::<_>::Ok(1) }
    };
    let (least, most) = (tiles("min_tiles", 2)?, tiles("max_tiles", 10)?);
    ensure!(least <= most, Damaged, "min_tiles is {least}, and max_tiles only {most}");
    processor.set("vision.preproc_min_tiles", Value::U32(least));
    processor.set("vision.preproc_max_tiles", Value::U32(most));
    processor.defaults(json!({ "tile_size": 512 }));
    processor.copy_sizes(&[("vision.preproc_tile_size", "tile_size")])?;
    let tolerance = processor.number("max_pixels_tolerance")?.unwrap_or(2.0);
    processor.set("vision.preproc_max_pixels_tolerance", Value::F32(tolerance));
    Ok(())
}

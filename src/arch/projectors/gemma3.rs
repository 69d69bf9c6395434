//! Gemma 3: SigLIP, the mean of each square of patches, a norm and one matrix.

use super::config::Surroundings;
use super::projector::Projector;
use super::siglip;
use super::tower::Tower;
use crate::arch::config::{Conversion, optional_size};
use crate::arch::layout::{float32, plus_one};
use crate::error::{Result, ensure};
use crate::model::Value;

/// The side of a square, where no key gives it.
const USUAL_POOLING: u32 = 4;

pub static GEMMA3: Projector = Projector {
    model_types: &["gemma3"],
    convert_config,
    towers: &[Tower {
        kind: "gemma3",
        globals: &[
            &siglip::globals(float32),
            &[
                ("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", plus_one),
                // It has a row for each input, and llama.cpp transposes it as it runs.
                ("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight", float32),
            ],
        ],
        blocks: &[siglip::BLOCKS],
        unused: &[siglip::HEAD],
        last: ("mm.input_projection.weight", 0),
        families: &["gemma3"],
        ..Tower::VISION
    }],
};

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    siglip::convert_config(conversion, processor)?;
    let patches = conversion.size(&["image_size"])? / conversion.size(&["patch_size"])?;
    let tokens = optional_size(model, &["mm_tokens_per_image"])?.unwrap_or(256);
    let pooling = patches / tokens.isqrt();
    ensure!(
        pooling > 0 && (patches / pooling).pow(2) == tokens,
        Damaged,
        "mm_tokens_per_image is {tokens}, which squares of its {patches} by {patches} patches do not give"
    );
    if pooling != USUAL_POOLING {
        conversion.set("vision.projector.scale_factor", Value::U32(pooling));
    }
    Ok(())
}

//! Idefics 3 and SmolVLM: SigLIP, and one matrix over each square of neighbouring patches.

use serde_json::json;

use super::config::Surroundings;
use super::projector::Projector;
use super::siglip;
use super::tower::Tower;
use crate::arch::config::Conversion;
use crate::arch::layout::{float32, same};
use crate::error::Result;

pub static IDEFICS3: Projector = Projector {
    model_types: &["idefics3", "smolvlm"],
    convert_config,
    towers: &[Tower {
        kind: "idefics3",
        globals: &[&siglip::globals(float32), &[("connector.modality_projection.proj", "mm.model.fc", same)]],
        blocks: &[siglip::BLOCKS],
        last: ("mm.model.fc.weight", 1),
        ..Tower::VISION
    }],
};

fn convert_config(conversion: &mut Conversion, Surroundings { model, processor }: Surroundings<'_>) -> Result<()> {
    conversion.defaults(json!({ "hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32 }));
    siglip::convert_config(conversion, processor)?;
    conversion.set_size("vision.projector.scale_factor", (model, "scale_factor"), 2)?;
    let whole = conversion.size(&["image_size"])?;
    conversion.set_size("vision.preproc_image_size", (&processor["size"], "longest_edge"), whole)
}

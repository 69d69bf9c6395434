//! The projectors that qtool imports, a file each: what turns a picture or a sound into inputs for a text model. llama.cpp
//! keeps one in a file of its own, whose architecture is `clip`.

mod config;
mod gemma3;
mod gemma4;
mod idefics3;
mod lfm2;
mod pixtral;
mod projector;
mod qwen3vl;
mod siglip;
mod tower;

pub use config::Surroundings;
pub use projector::Projector;
pub use qwen3vl::deepstack_blocks;
pub use tower::Tower;

use crate::base::text::listing;
use crate::error::{Result, error};
use crate::model::Metadata;

pub const ARCHITECTURE: &str = "clip";

static PROJECTORS: [&Projector; 6] =
    [&gemma3::GEMMA3, &gemma4::GEMMA4, &idefics3::IDEFICS3, &lfm2::LFM2, &pixtral::PIXTRAL, &qwen3vl::QWEN3_VL];

impl Projector {
    pub fn of_model_type(model_type: &str) -> Result<&'static Self> {
        let is_it = |projector: &&Self| projector.model_types.iter().any(|name| name.eq_ignore_ascii_case(model_type));
        PROJECTORS.into_iter().find(is_it).ok_or_else(|| {
            let known = listing(PROJECTORS.iter().flat_map(|projector| projector.model_types), usize::MAX);
            error!(Unsupported, "the architecture {model_type:?} has no projector that qtool imports ({known})")
        })
    }
}

pub fn is_projector(metadata: &Metadata) -> bool {
    metadata.architecture() == ARCHITECTURE
}

/// Those of a projector's towers whose kinds qtool knows.
pub fn towers_of(metadata: &Metadata) -> Vec<&'static Tower> {
    let is_named = |tower: &&Tower| {
        let own = metadata.text(&format!("clip.{}.projector_type", tower.sense));
        metadata.text("clip.projector_type").or(own) == Some(tower.kind)
    };
    let all = PROJECTORS.iter().flat_map(|projector| projector.towers);
    all.filter(|tower| is_projector(metadata) && tower.is_in(metadata)).filter(is_named).collect()
}

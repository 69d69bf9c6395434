//! What a tensor type id means in one file. From 42 up, forks of llama.cpp disagree.

use crate::format::{Format, registry};
use crate::model::{Metadata, Value};

pub const POLAR_QJL_KEY: &str = "polarquant.use_qjl";
pub const TURBO3_LAYOUT_KEY: &str = "qtool.turbo3.layout";
/// Four parts of 32 weights in 14 bytes, each with its own scale, under one 128-point rotation.
pub const TURBO3_LAYOUT: &str = "wht128-4x32x14";

const FIRST_CONTESTED_ID: u32 = 42;

/// Meanings besides the registry's: older PrismML files, spiritbuun's fork, and elizaOS's first patches.
static OTHER_MEANINGS: [(u32, &Format); 3] =
    [(42, &registry::Q2_0_G128), (42, &registry::TURBO3), (45, &registry::Q4_POLAR)];

/// `fits` says whether a format gives every tensor of this id the room that it has in the file. An error
/// completes "tensor NAME ...".
pub fn meaning(
    id: u32,
    metadata: &Metadata,
    fits: impl Fn(&'static Format) -> bool,
) -> Result<&'static Format, String> {
    let others = OTHER_MEANINGS.iter().filter(|(other, _)| *other == id).map(|(_, format)| *format);
    let mut known = registry::added_meanings(id);
    known.extend(Format::all().filter(|format| format.gguf_id() == Some(id)).chain(others));
    known.dedup();
    // Several fit only where tensors are so small that padding hides the difference. The first is upstream's.
    let Some(format) = known.iter().copied().find(|&format| id < FIRST_CONTESTED_ID || fits(format)) else {
        let names: Vec<_> = known.iter().map(|format| format.name()).collect();
        return Err(match known[..] {
            [] => format!("has type id {id}, which qtool does not know; it may come from a fork or a newer llama.cpp"),
            _ => format!(
                "has type id {id}, but not the size of {}; \
                 it was written by a fork that gives that id to another format",
                names.join(" or ")
            ),
        });
    };

    let has_qjl = metadata.get(POLAR_QJL_KEY).is_some_and(|on| *on == Value::Bool(true) || on.as_u64() > Some(0));
    if *format == registry::Q4_POLAR && has_qjl {
        Ok(&registry::Q4_POLAR_QJL)
    } else if registry::TURBO3.gguf_id() == Some(id) && metadata.text(TURBO3_LAYOUT_KEY) != Some(TURBO3_LAYOUT) {
        Err(format!("has type id {id}, but {TURBO3_LAYOUT_KEY} is not {TURBO3_LAYOUT:?}, so its layout is unknown"))
    } else {
        Ok(format)
    }
}

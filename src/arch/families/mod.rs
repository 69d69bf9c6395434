//! The families that qtool imports and runs, a file each, and finding the one that a model belongs to.

mod gpt2;
mod granite;
mod llama;
mod qwen;
mod smollm3;

use super::builder::Builder;
use super::family::Family;
use super::network::Network;
use crate::error::{Result, bail, error};
use crate::model::Model;
use crate::text::printable;

#[rustfmt::skip]
static FAMILIES: &[&Family] = &[
    &gpt2::GPT2,
    &granite::GRANITE,
    &granite::GRANITE_MOE,
    &llama::LLAMA,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &qwen::QWEN3_MOE,
    &smollm3::SMOLLM3,
];

impl Network {
    /// Refuses a model whose tensors are not just those of its family.
    pub fn of(model: &Model) -> Result<Self> {
        let name = model.metadata().architecture();
        match FAMILIES.iter().find(|family| family.name == name) {
            Some(family) => Builder::build(model, family.network),
            None if name.is_empty() => bail!(Unsupported, "it names no architecture"),
            None => {
                let known: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
                let name = printable(name.as_bytes());
                bail!(Unsupported, "its architecture is {name}, and qtool knows {}", known.join(", "))
            }
        }
    }
}

pub fn family_of_model_type(model_type: &str) -> Result<&'static Family> {
    let is_it = |family: &&Family| family.model_types.iter().any(|name| name.eq_ignore_ascii_case(model_type));
    FAMILIES.iter().copied().find(is_it).ok_or_else(|| {
        let known: Vec<_> = model_types().collect();
        error!(Unsupported, "the architecture {model_type:?} is not one that qtool imports ({})", known.join(", "))
    })
}

pub fn model_types() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|family| family.model_types).copied()
}

/// What a checkpoint's tensor would be called in a GGUF, in the first family that has it.
pub fn gguf_name(name: &str) -> Option<String> {
    FAMILIES.iter().flat_map(|family| family.checkpoint.rename(name)).map(|renamed| renamed.name).next()
}

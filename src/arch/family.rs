//! What a family's file has to say.

use super::builder::Builder;
use super::checkpoint::CheckpointNames;
use super::config::Conversion;
use super::network::Network;
use crate::error::Result;

pub struct Family {
    /// `general.architecture`.
    pub name: &'static str,
    /// Values of `model_type` in `config.json`.
    pub model_types: &'static [&'static str],
    /// What `tie_word_embeddings` is unless a config says.
    pub tied_by_default: bool,
    /// How `config.json` becomes metadata.
    pub convert_config: fn(&mut Conversion) -> Result<()>,
    /// How a checkpoint's tensors become GGUF's.
    pub checkpoint: CheckpointNames,
    /// What the layers are.
    pub(super) network: fn(&mut Builder<'_>) -> Result<Network>,
}

//! Opening a checkpoint: its config, and its tensors as they are stored.

use std::path::Path;

use serde_json::Value as Json;

use super::imported::folder_of;
use super::prequantized::{self, Weight};
use crate::error::{Context, Result, error};
use crate::model::safetensors::{self, CONFIG};
use crate::model::{Inventory, Model, json};

pub struct Checkpoint {
    /// With the tensors as they are stored.
    pub model: Model,
    pub weights: Vec<Weight>,
}

pub fn read_config(path: &Path) -> Result<Option<Json>> {
    Ok(json::read_if_present(&folder_of(path).join(CONFIG))?)
}

impl Checkpoint {
    /// The whole of it, even if `path` is one of its shards.
    pub fn open(path: &Path, mut inventory: Inventory, config: &Json) -> Result<Self> {
        let index = folder_of(path).join(safetensors::INDEX);
        if !path.is_dir() && index.exists() && safetensors::listed_in(&index)?.iter().any(|shard| shard == path) {
            inventory = Inventory::of(&index)?;
        }
        let entries = std::mem::take(&mut inventory.entries);
        let model = inventory.into_model()?;
        let weights =
            prequantized::weights(entries, config, folder_of(path)).with_context(|| path.display().to_string())?;
        Ok(Self { model, weights })
    }
}

pub fn model_type(config: &Json) -> Result<&str> {
    config["model_type"].as_str().ok_or_else(|| error!(Damaged, "it has no model_type"))
}

//! A model's draft (multi-token prediction) layers as a file of their own, which llama.cpp runs beside the model.

use super::roles::{draft_projection, layer_of};
use crate::error::{Result, ensure};
use crate::model::{Model, Tensor};

/// How many layers come before the draft ones. None for a model that has none of those.
fn main_layers(model: &Model) -> Option<u64> {
    let metadata = model.metadata();
    metadata.count("block_count")?.checked_sub(metadata.count("nextn_predict_layers").filter(|&count| count > 0)?)
}

/// The number of the first, if the model has any.
pub fn first_layer(model: &Model) -> Option<u64> {
    main_layers(model).filter(|&first| model.tensor(&draft_projection(first as usize)).is_some())
}

/// With the model's keys, its embedding and its head. The layers keep their numbers.
pub fn alone(model: &Model) -> Result<Model> {
    let first = first_layer(model);
    ensure!(first.is_some(), Invalid, "{} has no draft (MTP) layers", model.path().display());
    let is_kept = |tensor: &&Tensor| layer_of(&tensor.name()).is_none_or(|layer| Some(layer) >= first);
    Ok(model.derive(model.metadata().clone(), model.tensors().iter().filter(is_kept).cloned().collect()))
}

/// The first draft layer's number, if the model is such a file. llama.cpp tells one by its having no first layer.
pub fn first_layer_if_alone(model: &Model) -> Option<u64> {
    let lowest = model.tensors().iter().filter_map(|tensor| layer_of(&tensor.name())).min()?;
    main_layers(model).filter(|&first| first > 0 && lowest > 0)
}

//! Reading the vision and audio encoders of a checkpoint as the GGUF that llama.cpp calls a projector.

use std::path::Path;

use serde_json::Value as Json;

use super::checkpoint::{Checkpoint, model_type};
use super::imported::{Imported, folder_of};
use super::prequantized::{Weight, is_weight};
use super::tensors::rows_of_tokens;
use super::{description, names};
use crate::arch::projectors::{ARCHITECTURE, Projector, Surroundings, Tower, towers_of};
use crate::arch::roles::EMBEDDING;
use crate::arch::{Conversion, Layout, Sizes};
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::safetensors::CONFIG;
use crate::model::{Metadata, Model, Tensor, Value, json};

/// How a picture is prepared: on its own, and within the settings of the whole processor, which count for more.
pub const FILES: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

/// `text_model` is asked for only where a tower needs a row of its embedding.
pub fn convert(checkpoint: Checkpoint, config: &Json, text_model: impl Fn() -> Result<Model>) -> Result<Imported> {
    let folder = folder_of(checkpoint.model.path());
    let mut conversion = convert_config(config, folder)?;
    let towers = towers_of(&conversion.metadata);

    let mut tensors = Vec::new();
    for weight in checkpoint.weights {
        tensors.extend(convert_tensor(weight, &towers, &conversion.metadata)?);
    }
    for &(name, token) in towers.iter().flat_map(|tower| tower.embeddings) {
        tensors.push(embedding_of(&text_model()?, token)?.renamed(name));
    }
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = tensors.iter().find(|tensor| !names.insert(&tensor.name)) {
        bail!(Damaged, "it has tensor {} under two names", twice.name());
    }

    let outline = checkpoint.model.derive(conversion.metadata.clone(), tensors.clone());
    for tower in towers {
        if let Some(fault) = tower.fault(&outline) {
            bail!(Damaged, "its {} encoder is not as {CONFIG} says: {fault}", tower.sense);
        }
        let width = tower.output_width(&outline).unwrap_or(0);
        conversion.set(&format!("{}.projection_dim", tower.sense), Value::U32(width as u32));
    }
    description::write_keys(folder, &tensors, &mut conversion)?;
    let Conversion { mut metadata, warnings, .. } = conversion;
    metadata.set("general.type", "mmproj".into());
    metadata.retain(|key| !key.starts_with(b"general.sampling."));
    Ok(Imported::new(checkpoint.model.derive(metadata, tensors), warnings))
}

fn convert_config(config: &Json, folder: &Path) -> Result<Conversion> {
    let projector = Projector::of_model_type(model_type(config).context(CONFIG)?)?;
    ensure!(config["vision_config"].is_object(), Damaged, "{CONFIG} has no vision_config");
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", ARCHITECTURE.into());
    let mut conversion = Conversion::new(config["vision_config"].clone(), metadata);
    let surroundings = Surroundings { model: config, processor: &read_processor(folder)? };
    (projector.convert_config)(&mut conversion, surroundings).context("its projector")?;
    projector.name_towers(&mut conversion);
    conversion.config = config.clone();
    Ok(conversion)
}

fn read_processor(folder: &Path) -> Result<Json> {
    let [own, whole] = FILES.map(|name| json::read_if_present::<Json>(&folder.join(name)));
    let parts = [own?, whole?.map(|whole| whole["image_processor"].clone())];
    let settings =
        serde_json::Map::from_iter(parts.iter().flatten().filter_map(Json::as_object).flat_map(Clone::clone));
    ensure!(!settings.is_empty(), Damaged, "it has no {}, which says how a picture is prepared", FILES[0]);
    Ok(settings.into())
}

/// Nothing for a tensor of the text model.
fn convert_tensor(weight: Weight, towers: &[&Tower], metadata: &Metadata) -> Result<Vec<Tensor>> {
    let (theirs, tensor) = (weight.tensor.name(), weight.into_scaled());
    let name = names::in_projector(&theirs);
    let Some(tower) = towers.iter().find(|tower| tower.needs(&name) && is_weight(&name)) else { return Ok(Vec::new()) };
    let renames = tower.rename(&name, metadata);
    ensure!(!renames.is_empty(), Unsupported, "tensor {theirs} is not part of a {} projector", tower.kind);
    let convert = |(ours, layout): (String, Layout)| {
        // llama.cpp takes vectors only as f32, and a lone number as a vector of one.
        let whole = if tensor.shape().len() < 2 {
            tensor.clone().reshaped(&[tensor.weights()])?.decoded()?
        } else {
            tensor.clone()
        };
        Some(layout(whole, Sizes(metadata))?.renamed(&ours))
    };
    let converted = renames.into_iter().map(convert).collect::<Option<_>>().filter(|_| tensor.weights() > 0);
    converted.ok_or_else(|| error!(Damaged, "tensor {theirs} is {:?}, which does not fit the config", tensor.shape()))
}

fn embedding_of(text_model: &Model, token: &str) -> Result<Tensor> {
    let row = || {
        let table = text_model.tensor(EMBEDDING)?;
        rows_of_tokens(table, text_model.metadata(), &[token])?.decoded()?.reshaped(&[table.row_length()])
    };
    row().ok_or_else(|| error!(Damaged, "its vocabulary has no {token}, whose embedding the projector needs"))
}

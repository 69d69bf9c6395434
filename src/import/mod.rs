//! Reading a Hugging Face checkpoint as the GGUF that it would become, with nothing converted ahead.

mod tensors;
mod vocabulary;

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::arch::roles::{EMBEDDING, OUTPUT};
use crate::arch::{self, Conversion, Network};
use crate::error::{Context, Error, Remedy, Result, bail, ensure, error};
use crate::model::reader::Reader;
use crate::model::safetensors::{self, CONFIG};
use crate::model::{Container, Inventory, Metadata, Model, Tensor, Value, json};
use crate::text::printable;

/// Buffers that old checkpoints saved, and that are not weights.
const NOT_WEIGHTS: [&str; 3] = [".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"];

pub struct Imported {
    pub model: Model,
    /// What the user should know about the import.
    pub warnings: Vec<String>,
}

/// Opens a GGUF as it is, and a checkpoint as a GGUF.
pub fn open(path: &Path) -> Result<Imported> {
    let inventory = Inventory::of(path)?;
    if inventory.container == Container::Gguf {
        return Ok(Imported { model: inventory.into_model()?, warnings: Vec::new() });
    }
    let (checkpoint, config) = open_checkpoint(path, inventory)?;
    let Some(config) = config else { return Ok(only_tensors(&checkpoint, ", as there is no config.json beside it")) };
    let refuse = |error: Error| error.about(path.display()).with_remedy(Remedy::TensorsOnly);
    convert(&checkpoint, &config, folder_of(path)).map_err(refuse)
}

/// Opens safetensors as a GGUF with no keys, whose tensors keep their names.
pub fn open_tensors_only(path: &Path) -> Result<Imported> {
    let inventory = Inventory::of(path)?;
    let is_gguf = inventory.container == Container::Gguf;
    ensure!(!is_gguf, Invalid, "{} is a GGUF, and taking only the tensors is for safetensors", path.display());
    Ok(only_tensors(&open_checkpoint(path, inventory)?.0, ""))
}

fn only_tensors(checkpoint: &Model, cause: &str) -> Imported {
    Imported {
        model: checkpoint.derive(Metadata::default(), checkpoint.tensors().to_vec()),
        warnings: vec![format!("the output has only the tensors{cause}: llama.cpp cannot run it")],
    }
}

/// The whole checkpoint, even if `path` is one of its shards, and its config.
fn open_checkpoint(path: &Path, mut inventory: Inventory) -> Result<(Model, Option<Json>)> {
    let folder = folder_of(path);
    let index = folder.join(safetensors::INDEX);
    if !path.is_dir() && index.exists() && safetensors::listed_in(&index)?.iter().any(|shard| shard == path) {
        inventory = Inventory::of(&index)?;
    }
    let (path, config) = (path.display(), json::read_if_present::<Json>(&folder.join(CONFIG))?);
    if let Some(settings) = config.iter().map(|config| &config["quantization_config"]).find(|json| !json.is_null()) {
        let method = settings["quant_method"].as_str().unwrap_or("another tool").to_uppercase();
        bail!(
            Unsupported,
            "{path}: this checkpoint is already quantized, by {}; download the unquantized model that it was made from",
            method.escape_debug()
        );
    }
    if let Some(entry) = inventory.entries.iter().find(|entry| entry.format.is_none() && is_weight(&entry.name)) {
        let (name, kind) = (printable(&entry.name), &entry.type_name);
        bail!(
            Unsupported,
            "{path}: tensor {name} is {kind}, which GGUF cannot hold; start from f32, f16 or bf16 weights"
        );
    }
    Ok((inventory.into_model()?, config))
}

fn is_weight(name: &[u8]) -> bool {
    !NOT_WEIGHTS.iter().any(|end| name.ends_with(end.as_bytes()))
}

/// A model's files, with those beside a checkpoint's weights that are input too: all that must never be written over.
pub fn files(model: &Model) -> Vec<PathBuf> {
    let beside = [CONFIG, safetensors::INDEX].iter().chain(&vocabulary::FILES);
    model.files().map(Path::to_owned).chain(beside.map(|name| folder_of(model.path()).join(name))).collect()
}

fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) }
}

fn convert(checkpoint: &Model, config: &Json, folder: &Path) -> Result<Imported> {
    let model_type = config["model_type"].as_str().ok_or_else(|| error!(Damaged, "it has no model_type"));
    let family = model_type.and_then(arch::family_of_model_type).context(CONFIG)?;
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", family.name.into());
    if let Some(name) = name_of(folder) {
        metadata.set("general.name", name.as_str().into());
    }
    let mut conversion = Conversion::new(config, metadata);
    (family.convert_config)(&mut conversion).context(CONFIG)?;

    let weights = checkpoint.tensors().iter().filter(|tensor| is_weight(&tensor.name));
    let mut tensors = tensors::convert(weights, family, conversion.head_width()?.into())?;
    let is_tied = config["tie_word_embeddings"].as_bool().unwrap_or(family.tied_by_default);
    let warnings = [sliding_window_warning(config), drop_tied_output(&mut tensors, is_tied)?];
    let Conversion { mut metadata, constants, .. } = conversion;
    tensors.extend(constants);

    let network = Network::of(&checkpoint.derive(metadata.clone(), tensors.clone()))?;
    vocabulary::write_keys(folder, config, network.vocabulary, &mut metadata)?;
    let file_type = match network.embedding.tokens.format().name() {
        "f16" => 1,
        "bf16" => 32,
        _ => 0,
    };
    metadata.set("general.file_type", Value::U32(file_type));
    Ok(Imported { model: checkpoint.derive(metadata, tensors), warnings: warnings.into_iter().flatten().collect() })
}

fn sliding_window_warning(config: &Json) -> Option<String> {
    let window = config["sliding_window"].as_u64().filter(|_| config["use_sliding_window"] != false)?;
    (Some(window) < config["max_position_embeddings"].as_u64())
        .then(|| format!("llama.cpp ignores this model's sliding window, so it is exact up to {window} tokens"))
}

/// Tied checkpoints often store the matrix twice. Returns a warning if the two differ.
fn drop_tied_output(tensors: &mut Vec<Tensor>, is_tied: bool) -> Result<Option<String>> {
    let position = |name: &str| tensors.iter().position(|tensor| tensor.name == name.as_bytes());
    let (output, embedding) = (position(OUTPUT), position(EMBEDDING));
    ensure!(is_tied || output.is_some(), Damaged, "it has no lm_head.weight, and tie_word_embeddings is not on");
    let Some((output, embedding)) = output.zip(embedding).filter(|_| is_tied) else { return Ok(None) };
    // Training changes every row, so the first few tell.
    let start =
        |tensor: &Tensor| Reader::default().decode(tensor, &(0..tensor.weights().min(1 << 16))).map(<[f32]>::to_vec);
    if start(&tensors[output])? != start(&tensors[embedding])? {
        return Ok(Some("the config ties lm_head.weight to the embedding, but they differ, so both are kept".into()));
    }
    tensors.remove(output);
    Ok(None)
}

/// The folder's name; in the hub's cache, where that is a hash, the repository's.
pub fn name_of(folder: &Path) -> Option<String> {
    let folder = folder.join(".").canonicalize().ok()?;
    let mut names = folder.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next()?;
    let repository = names.next().filter(|parent| parent == "snapshots").and(names.next());
    Some(repository.as_deref().and_then(|name| name.rsplit("--").next()).unwrap_or(&own).to_owned())
}

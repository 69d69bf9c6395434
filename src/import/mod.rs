//! Reading a Hugging Face checkpoint as the GGUF that it would become, with nothing converted ahead.

pub mod adapter;
mod checkpoint;
mod description;
mod imported;
mod names;
mod pooling;
mod prequantized;
mod projector;
mod reranker;
mod tensors;
mod vocabulary;

use std::path::{Path, PathBuf};

use checkpoint::{Checkpoint, model_type, read_config};
pub use description::{CARD, hub_id, name_of};
pub use imported::Imported;
use imported::folder_of;
use pooling::Pooling;
use prequantized::Weight;
use serde_json::Value as Json;

use crate::arch::projectors::{Projector, is_projector};
use crate::arch::roles::{draft_projection, numbered_layers};
use crate::arch::{self, Conversion, Family, Network};
use crate::base::text::listing;
use crate::error::{Context, Error, ErrorKind, Remedy, Result, bail, ensure, error};
use crate::model::safetensors::{self, CONFIG};
use crate::model::{Container, Inventory, Metadata, Model, Tensor, Value};

/// `general.file_type` for a checkpoint that has any tensor of a format, in order of precedence.
const QUANTIZED_FILE_TYPES: [(&str, u32); 6] =
    [("nvfp4", 39), ("mxfp4", 38), ("f8_e4m3", 42), ("q4_0", 2), ("q5_0", 8), ("q8_0", 7)];

/// Opens a GGUF as it is, and a checkpoint as a GGUF.
pub fn open(path: &Path) -> Result<Imported> {
    let inventory = Inventory::of(path)?;
    if inventory.container == Container::Gguf {
        return Ok(Imported::new(inventory.into_model()?, Vec::new()));
    }
    let refuse = |error: Error| error.about(path.display()).with_remedy(Remedy::TensorsOnly);
    let has_adapter = folder_of(path).join(adapter::CONFIG).exists();
    let is_adapter = inventory.entries.iter().any(|entry| entry.name.windows(6).any(|part| part == b".lora_"));
    ensure!(!(has_adapter && is_adapter), Invalid + GiveBase, "{} is a LoRA adapter, and not a model", path.display());
    let Some(config) = read_config(path)? else {
        return Ok(only_tensors(
            Checkpoint::open(path, inventory, &Json::Null)?,
            ", as there is no config.json beside it",
        ));
    };
    let family = family_of(&config)
        .context(CONFIG)
        .map_err(|error| refuse(with_advice_for_converter(error, folder_of(path))))?;
    let checkpoint = Checkpoint::open(path, inventory, &config)?;
    let mut imported = convert(checkpoint, family, &config, folder_of(path)).map_err(refuse)?;
    imported.warnings.extend(has_adapter.then(|| format!("the adapter of {} is not merged into it", adapter::CONFIG)));
    Ok(imported)
}

/// Opens the encoders of a checkpoint as a projector, and a GGUF that is one as it is.
pub fn open_projector(path: &Path) -> Result<Imported> {
    let (inventory, subject) = (Inventory::of(path)?, path.display());
    if inventory.container == Container::Gguf {
        let is_one = is_projector(inventory.model.metadata());
        ensure!(is_one, Invalid, "{subject} is a GGUF with no projector; that is made from the Hugging Face folder");
        return open(path);
    }
    let config = read_config(path)?.ok_or_else(|| error!(Invalid, "{subject} has no {CONFIG} beside it"))?;
    projector::convert(Checkpoint::open(path, inventory, &config)?, &config, || Ok(open(path)?.model)).context(subject)
}

/// Opens safetensors as a GGUF with no keys, whose tensors keep their names.
pub fn open_tensors_only(path: &Path) -> Result<Imported> {
    let inventory = Inventory::of(path)?;
    let is_gguf = inventory.container == Container::Gguf;
    ensure!(!is_gguf, Invalid, "{} is a GGUF, and taking only the tensors is for safetensors", path.display());
    Ok(only_tensors(Checkpoint::open(path, inventory, &read_config(path)?.unwrap_or_default())?, ""))
}

fn only_tensors(Checkpoint { model, weights }: Checkpoint, cause: &str) -> Imported {
    Imported::new(
        model.derive(Metadata::default(), weights.into_iter().map(Weight::into_scaled).collect()),
        vec![format!("the output has only the tensors{cause}: llama.cpp cannot run it")],
    )
}

/// A model's files, with those beside a checkpoint's weights that are input too: all that must never be written over.
pub fn files(model: &Model) -> Vec<PathBuf> {
    let beside =
        [&[CONFIG, adapter::CONFIG, safetensors::INDEX][..], &vocabulary::FILES, &prequantized::FILES].concat();
    let mut files: Vec<_> = model.files().map(Path::to_owned).collect();
    files.extend(beside.into_iter().map(|name| folder_of(model.path()).join(name)));
    // A GGUF's own model card may well be written beside it.
    if files.iter().any(|file| file.extension().is_some_and(|extension| extension == "safetensors")) {
        let names = [description::FILES, pooling::FILES, projector::FILES].concat();
        files.extend(names.into_iter().map(|name| folder_of(model.path()).join(name)));
    }
    files.extend(model.borrowed_files().map(Path::to_owned));
    files
}

fn family_of(config: &Json) -> Result<&'static Family> {
    let family = arch::family_of_model_type(model_type(config)?, config["text_config"]["model_type"].as_str())?;
    Ok(arch::variant_of(family, config))
}

/// transformers 5 saves a SentencePiece vocabulary only as tokenizer.json, and llama.cpp's converter stops without the original.
fn with_advice_for_converter(error: Error, folder: &Path) -> Error {
    if error.kind != ErrorKind::Unsupported || !vocabulary::lacks_sentencepiece_file(folder) {
        return error;
    }
    error!(
        Unsupported,
        "{error}. The converter needs tokenizer.model too, so copy that here from the model that this was made from"
    )
}

/// A multimodal model's text settings, over its others.
fn text_config(config: &Json) -> Json {
    let mut merged = config.clone();
    for (name, value) in config["text_config"].as_object().into_iter().flatten() {
        let is_unset = value.is_null() && !merged[name].is_null();
        // The outer model does the tying, whatever its text model's config says.
        let is_tied_outside = name == "tie_word_embeddings" && merged[name] == true;
        if !is_unset && !is_tied_outside {
            merged[name] = value.clone();
        }
    }
    merged
}

fn convert(checkpoint: Checkpoint, family: &Family, config: &Json, folder: &Path) -> Result<Imported> {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", family.name.into());
    let mut conversion = Conversion::new(text_config(config), metadata);
    (family.convert_config)(&mut conversion).context(CONFIG)?;
    let pooling = Pooling::convert(folder, &mut conversion)?;

    let (layers, is_multimodal) = (conversion.layers()?, config["text_config"].is_object());
    let (mut weights, left_out) =
        names::of_text_model(checkpoint.weights, family, (layers, conversion.ignored), is_multimodal);
    let mut in_projector = Vec::new();
    if Projector::of_model_type(model_type(config)?).is_ok() {
        in_projector.extend(left_out);
    } else if !left_out.is_empty() {
        let advice = if is_multimodal { "; llama.cpp's convert_hf_to_gguf.py can make the projector" } else { "" };
        conversion.warnings.push(format!("only the text model is converted, without {}{advice}", listing(left_out, 6)));
    }
    if conversion.may_turn_experts {
        tensors::turn_experts(&mut weights, arch::Sizes(&conversion.metadata));
    }
    let mut tensors = tensors::convert(weights, family, arch::Sizes(&conversion.metadata), layers)?;
    count_draft_layers(&tensors, layers, &mut conversion);
    let is_tied = conversion.flag("tie_word_embeddings").context(CONFIG)?;
    // transformers ties a multimodal model by default.
    let is_tied = is_tied.unwrap_or(family.tied_by_default || is_multimodal);
    conversion.warnings.extend(tensors::drop_tied_output(&mut tensors, is_tied, pooling.is_for_embeddings)?);
    conversion.limit_context_to_window()?;
    tensors.append(&mut conversion.constants);
    tensors.extend(pooling.dense_layers.iter().flat_map(Model::tensors).cloned());

    let outline = checkpoint.model.derive(conversion.metadata.clone(), tensors.clone());
    let network = Network::of(&outline)?;
    if let Some(fault) = arch::loader::fault(&outline) {
        bail!(Unsupported, "llama.cpp would refuse it: {fault}");
    }
    conversion.set("vocab_size", Value::U32(network.vocabulary as u32));
    description::write_keys(folder, &tensors, &mut conversion)?;
    vocabulary::write_keys(folder, network.vocabulary, &mut conversion)?;
    if reranker::is_reranker(folder, &conversion) {
        reranker::add_head(&mut tensors, &mut conversion)?;
    }
    let Conversion { mut metadata, warnings, .. } = conversion;
    metadata.set("general.file_type", Value::U32(file_type(&network, &tensors)));
    let model = pooling.dense_layers.iter().fold(checkpoint.model.derive(metadata, tensors), Model::drawing_on);
    Ok(Imported { model, warnings, in_projector })
}

/// The tensors decide, since transformers saves a model without its draft layers and leaves them in its config.
fn count_draft_layers(tensors: &[Tensor], main_layers: usize, conversion: &mut Conversion) {
    let first = draft_projection(main_layers);
    if tensors.iter().any(|tensor| tensor.name == first.as_bytes()) {
        let all = numbered_layers(tensors.iter().map(Tensor::name)) as u32;
        conversion.set("block_count", Value::U32(all));
        conversion.set("nextn_predict_layers", Value::U32(all.saturating_sub(main_layers as u32)));
        if matches!(conversion.metadata.architecture(), "deepseek2" | "qwen3next") {
            conversion.warnings.push(format!(
                "its draft (MTP) layers, from layer {main_layers} on, are kept; for llama.cpp b9222 or older, prune them"
            ));
        }
    }
}

fn file_type(network: &Network, tensors: &[Tensor]) -> u32 {
    let is_used = |name: &str| tensors.iter().any(|tensor| tensor.format().name() == name);
    match (QUANTIZED_FILE_TYPES.iter().find(|(name, _)| is_used(name)), network.embedding.tokens.format().name()) {
        (Some((_, number)), _) => *number,
        (_, "f16") => 1,
        (_, "bf16") => 32,
        _ => 0,
    }
}

//! Reading a Hugging Face checkpoint as the GGUF that it would become, with nothing converted ahead.

mod config;
mod vocabulary;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use config::Config;

use super::architecture::Positions;
use super::reader::Reader;
use super::storage::{Storage, unpaired};
use super::transformer::{ROPE_FACTORS, Transformer};
use super::{Container, Metadata, Model, Survey, Tensor, Value, json, safetensors};
use crate::format::registry;
use crate::text::printable;

pub const CONFIG: &str = "config.json";
const WAY_OUT: &str =
    "`qtool quantize --tensors-only` converts just the tensors, into a GGUF that llama.cpp cannot run";

/// Buffers that old checkpoints saved, and that are not weights.
const NOT_WEIGHTS: [&str; 3] = [".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"];

/// Opens a GGUF as it is, and a checkpoint as a GGUF. Also returns what the user should know about that.
pub fn open_as_gguf(path: &Path, tensors_only: bool) -> anyhow::Result<(Model, Vec<String>)> {
    let mut survey = Survey::of(path)?;
    if survey.container == Container::Gguf {
        ensure!(!tensors_only, "--tensors-only is for safetensors, and {} is a GGUF", path.display());
        return Ok((survey.into_model()?, Vec::new()));
    }
    let folder = folder_of(path);
    let index = folder.join(safetensors::INDEX);
    if !path.is_dir() && index.exists() && safetensors::listed_in(&index)?.iter().any(|shard| shard == path) {
        survey = Survey::of(&index)?;
    }
    let settings = json::read_if_present(&folder.join(CONFIG))?;
    settings.as_ref().map_or(Ok(()), config::refuse_quantized).with_context(|| path.display().to_string())?;
    let is_weight = |name: &[u8]| !NOT_WEIGHTS.iter().any(|end| name.ends_with(end.as_bytes()));
    if let Some(entry) = survey.entries.iter().find(|entry| entry.format.is_none() && is_weight(&entry.name)) {
        let (path, name) = (path.display(), printable(&entry.name));
        bail!(
            "{path}: tensor {name} is {}, which GGUF cannot hold; start from f32, f16 or bf16 weights",
            entry.type_name
        );
    }

    let mut model = survey.into_model()?;
    model.metadata = Metadata::default();
    let Some(settings) = settings.filter(|_| !tensors_only) else {
        let cause = if tensors_only { "--tensors-only was given" } else { "there is no config.json beside it" };
        return Ok((model, vec![format!("the output has only the tensors, as {cause}: llama.cpp cannot run it")]));
    };
    model.tensors_mut().retain(|tensor| is_weight(&tensor.name));
    let refuse = |error: anyhow::Error| anyhow::anyhow!("{}: {error:#}\n{WAY_OUT}", path.display());
    let config = Config::new(settings).context(CONFIG).map_err(refuse)?;
    let notes = import(&mut model, &config, folder).map_err(refuse)?;
    Ok((model, notes))
}

/// The files beside a checkpoint's weights that are input too, and so must never be written over.
pub fn companions(path: &Path) -> Vec<PathBuf> {
    [CONFIG, safetensors::INDEX].iter().chain(&vocabulary::FILES).map(|name| folder_of(path).join(name)).collect()
}

fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) }
}

/// Returns what the user should know.
fn import(model: &mut Model, config: &Config, folder: &Path) -> anyhow::Result<Vec<String>> {
    let architecture = config.architecture;
    model.metadata.set("general.architecture", architecture.name.into());
    if let Some(name) = name_of(folder) {
        model.metadata.set("general.name", name.as_str().into());
    }
    config.write_keys(&mut model.metadata).context(CONFIG)?;

    for tensor in model.tensors_mut() {
        let name = architecture.gguf_name(&tensor.name());
        let name = name.with_context(|| format!("tensor {} is not part of a {}", tensor.name(), architecture.name))?;
        if architecture.transposed && name.starts_with("blk.") && tensor.shape.len() == 2 {
            tensor.shape.reverse();
            tensor.storage = Storage::Transposed;
        }
        tensor.name = name.into();
    }
    let mut notes = config.notes();
    if config.is_tied() && has_its_own_output(model)? {
        notes.push("the config ties lm_head.weight to the embedding, but they differ, so both are kept".into());
    } else if config.is_tied() {
        model.tensors_mut().retain(|tensor| tensor.name != b"output.weight");
    }
    ensure!(config.is_tied() || !model.is_tied(), "it has no lm_head.weight, and tie_word_embeddings is not on");
    let transformer = Transformer::of(model)?;
    ensure!(
        model.tensors.iter().map(|tensor| &tensor.name).collect::<std::collections::HashSet<_>>().len()
            == model.tensors.len(),
        "it has one tensor under two names"
    );

    *model.tensors_mut() =
        model.tensors.iter().map(|tensor| convert(model, tensor, &transformer)).collect::<Result<_, _>>()?;
    if let Some(factors) = config.rope_factors(transformer.head_width).context(CONFIG)? {
        model.tensors_mut().push(computed(ROPE_FACTORS.into(), &factors));
    }
    vocabulary::write_keys(folder, config, transformer.vocabulary, &mut model.metadata)?;
    let file_type = match model.tensor("token_embd.weight").map(|embedding| embedding.format.name()) {
        Some("f16") => 1,
        Some("bf16") => 32,
        _ => 0,
    };
    model.metadata.set("general.file_type", Value::U32(file_type));
    Ok(notes)
}

/// Tied checkpoints often store the matrix twice. Training changes every row, so the first few tell.
fn has_its_own_output(model: &Model) -> anyhow::Result<bool> {
    let start = |tensor: &Tensor| {
        Reader::default().decode(model, tensor, &(0..tensor.weights().min(1 << 16))).map(<[f32]>::to_vec)
    };
    let both = model.tensor("output.weight").zip(model.tensor("token_embd.weight"));
    both.map_or(Ok(false), |(output, embedding)| Ok(start(output)? != start(embedding)?))
}

/// Puts queries and keys in GGUF's order. llama.cpp takes norms and biases only as f32.
fn convert(model: &Model, tensor: &Tensor, transformer: &Transformer) -> anyhow::Result<Tensor> {
    let (name, head) = (tensor.name(), transformer.head_width as u64);
    let is_paired = transformer.architecture.positions == Positions::RotaryPairs
        && (name.contains(".attn_q.") || name.contains(".attn_k."));
    if tensor.shape.len() > 1 {
        let storage = if is_paired { Storage::PairedHalves(head) } else { tensor.storage.clone() };
        return Ok(Tensor { storage, ..tensor.clone() });
    }
    let mut values = model.weights(tensor)?;
    if is_paired {
        values = (0..tensor.weights()).map(|index| values[unpaired(index, head) as usize]).collect();
    }
    Ok(computed(name, &values))
}

fn computed(name: String, values: &[f32]) -> Tensor {
    let count = values.len() as u64;
    let storage = Storage::Computed(values.iter().flat_map(|value| value.to_le_bytes()).collect());
    Tensor {
        name: name.into(),
        shape: vec![count],
        format: &registry::F32,
        shard: 0,
        offset: 0,
        bytes: 4 * count,
        storage,
    }
}

/// The folder's name; in the hub's cache, where that is a hash, the repository's.
pub fn name_of(folder: &Path) -> Option<String> {
    let folder = folder.join(".").canonicalize().ok()?;
    let mut names = folder.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next()?;
    let repository = names.next().filter(|parent| parent == "snapshots").and(names.next());
    Some(repository.as_deref().and_then(|name| name.rsplit("--").next()).unwrap_or(&own).to_owned())
}

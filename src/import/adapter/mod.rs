//! Reading a PEFT LoRA folder as the GGUF adapter that it would become.

mod config;

use std::collections::BTreeMap;
use std::path::Path;

use config::Config;

use super::imported::{Imported, folder_of};
use super::names::in_text_model;
use super::tensors::are_equal;
use super::{description, vocabulary};
use crate::arch::roles::{EMBEDDING, LORA_A, LORA_B, OUTPUT, is_tied};
use crate::arch::{self, Renamed, Sizes};
use crate::base::text::listing;
use crate::error::{Context, Result, ensure, error};
use crate::model::{Function, Metadata, Model, Tensor, Value, json};

pub const CONFIG: &str = "adapter_config.json";
/// Parts of the names in a multimodal model's other towers, which its GGUF does not have.
const OTHER_SENSES: [&str; 5] = ["vision", "visual.", "audio", "_projector.", "connector."];
const WEIGHTS: &str = "adapter_model.safetensors";

/// Beside the factors, it has under their own names the tensors that the adapter replaces whole.
pub fn open(path: &Path, base: &Model) -> Result<Imported> {
    let adapter = Model::open(if path.join(WEIGHTS).exists() { path.join(WEIGHTS) } else { path.into() })?;
    if adapter.is_adapter() {
        let (own, others) = (adapter.metadata().architecture(), base.metadata().architecture());
        ensure!(own == others, Invalid, "{} is an adapter for {own:?}, and the model is {others:?}", path.display());
        return Ok(Imported::new(adapter, Vec::new()));
    }
    let config = folder_of(path).join(CONFIG);
    ensure!(
        config.exists(),
        Invalid,
        "{} is not an adapter: a GGUF one says so, and PEFT's has {CONFIG}",
        path.display()
    );
    convert(&adapter, &json::read(&config)?, base).context(path.display())
}

fn convert(adapter: &Model, config: &Config, base: &Model) -> Result<Imported> {
    config.check().context(CONFIG)?;
    let (family, sizes) = (arch::family_of(base)?, Sizes(base.metadata()));
    let renames = |name: &str| {
        let renames = family.checkpoint.rename(&in_text_model(name.trim_start_matches("base_model.")));
        ensure!(!renames.is_empty(), Unsupported, "it changes {name}, which is not part of a {}", family.name);
        Ok(renames)
    };
    // For each matrix, its one pair of factors or those of its experts.
    let (mut pairs, mut tensors) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    let is_text = |tensor: &&Tensor| !OTHER_SENSES.iter().any(|part| tensor.name().contains(part));
    let (of_text, others): (Vec<_>, Vec<_>) = adapter.tensors().iter().partition(is_text);
    ensure!(!of_text.is_empty(), Invalid, "it changes nothing in the text model");
    for tensor in of_text {
        let name = tensor.name();
        let Some((module, partner)) = name.split_once(".lora_").map(|(module, part)| (module, part.replace('A', "B")))
        else {
            let Some(name) = name_of_whole(&name, adapter) else { continue };
            for Renamed { name, layout, .. } in renames(&name)? {
                let own = layout(tensor.clone(), sizes)
                    .ok_or_else(|| error!(Invalid, "its {name} does not fit the model"))?;
                if !matrix_of(base, &name).map_or(Ok(false), |theirs| are_equal(&own, theirs))? {
                    tensors.push(own.renamed(&name));
                }
            }
            continue;
        };
        let (a, b) = (format!("{module}.lora_{}", partner.replace('B', "A")), format!("{module}.lora_{partner}"));
        let pair = if a == b { None } else { adapter.tensor(&a).zip(adapter.tensor(&b)) };
        let (a, b) = pair.ok_or_else(|| error!(Unsupported, "tensor {name} is not one of a pair of factors"))?;
        if a != tensor {
            continue;
        }
        let fused = config.fused_parameter(module).context(CONFIG)?;
        let factors = if fused.is_some() { by_expert([a, b], sizes) } else { Some([a.clone(), b.clone()]) };
        let factors =
            factors.ok_or_else(|| error!(Invalid, "the factors of {module} do not fit the model's experts"))?;
        let module = fused.as_deref().unwrap_or(module);
        for renamed in renames(module)? {
            let factors = laid_out(&factors, &renamed, sizes, config.factor(module, factors[1].row_length())?);
            let factors =
                factors.ok_or_else(|| error!(Unsupported, "the factors of {module} do not fit {}", renamed.name))?;
            pairs.entry(renamed.name).or_default().insert(renamed.expert, factors);
        }
    }
    let changes = |name: &str| pairs.contains_key(name) || tensors.iter().any(|tensor| tensor.name() == name);
    ensure!(
        config.ensure_weight_tying != Some(true) || !is_tied(base) || changes(EMBEDDING) == changes(OUTPUT),
        Unsupported,
        "{CONFIG}: ensure_weight_tying is set, and it has only one of the two tied matrices; merge it with PEFT"
    );
    for (name, parts) in pairs {
        for (side, suffix) in [LORA_A, LORA_B].into_iter().enumerate() {
            let each = Vec::from_iter(parts.values().map(|pair| pair[side].clone()));
            let joined = if parts.contains_key(&None) { each.into_iter().next() } else { Tensor::stack(each) };
            let joined =
                joined.ok_or_else(|| error!(Unsupported, "the experts of {name} have factors of different ranks"))?;
            tensors.push(joined.renamed(&format!("{name}{suffix}")));
        }
    }
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", family.name.into());
    metadata.set("general.type", "adapter".into());
    metadata.set("adapter.type", "lora".into());
    metadata.set("adapter.lora.alpha", Value::F32(config.lora_alpha));
    let left_out =
        format!("only the text model is adapted, without {}", listing(others.iter().map(|one| one.name()), 1));
    let warnings = Vec::from_iter((!others.is_empty()).then_some(left_out));
    Ok(Imported::new(adapter.derive(metadata, tensors), warnings))
}

/// A tied model's output matrix is its embedding.
pub fn matrix_of<'a>(model: &'a Model, name: &str) -> Option<&'a Tensor> {
    match model.tensor(name) {
        None if name == OUTPUT => model.tensor(EMBEDDING),
        found => found,
    }
}

/// The merged model with the tokens and the chat template that its adapter was trained with, where those are saved beside it.
pub fn with_its_vocabulary(path: &Path, merged: &Model) -> Result<Model> {
    let (mut metadata, rows) = (merged.metadata().clone(), |name| merged.tensor(name).map(Tensor::rows));
    let Some(tokens) = rows(EMBEDDING) else { return Ok(merged.derive(metadata, merged.tensors().to_vec())) };
    ensure!(
        rows(OUTPUT).is_none_or(|outputs| outputs == tokens),
        Invalid,
        "it resizes the vocabulary, and has only one of the embedding and the output matrix"
    );
    let is_peft = path.is_dir() || path.extension().is_some_and(|extension| extension == "safetensors");
    let listed = metadata.array("tokenizer.ggml.tokens").map_or(tokens, |listed| listed.len() as u64);
    ensure!(is_peft || listed == tokens, Invalid, "it has rows for {tokens} tokens, and the model has {listed}");
    if is_peft {
        vocabulary::update_keys(folder_of(path), tokens as usize, &mut metadata)?;
    }
    Ok(merged.derive(metadata, merged.tensors().to_vec()))
}

/// What a merged model's name has added.
pub fn name_of(path: &Path) -> String {
    let is_in_folder = path.is_dir() || path.file_name().is_some_and(|name| name == WEIGHTS);
    let own = is_in_folder.then(|| description::name_of(folder_of(path))).flatten();
    own.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into())
}

/// A checkpoint's name for a tensor that the adapter has whole. PEFT may save one three times: as it was, as it was trained, and
/// under its own name. None for the copies that are not to be used.
fn name_of_whole(name: &str, adapter: &Model) -> Option<String> {
    let (module, suffix) = name.rsplit_once('.')?;
    let has_trained_copy = adapter.tensor(&format!("{module}.modules_to_save.{suffix}")).is_some();
    let is_used = !has_trained_copy && !module.ends_with(".original_module");
    is_used.then(|| name.replace(".modules_to_save", "").replace(".base_layer", ""))
}

/// The factors of fused experts as stacks. PEFT has `a`'s rows expert by expert, and `b`'s columns rank by rank.
fn by_expert([a, b]: [&Tensor; 2], sizes: Sizes<'_>) -> Option<[Tensor; 2]> {
    let experts = sizes.get("expert_count")?;
    let rank = Some(a.rows() / experts).filter(|&rank| rank > 0 && rank * experts == b.row_length())?;
    let order = (0..experts * rank).map(|place| place % rank * experts + place / rank);
    let columns = b.clone().transposed()?.gather_rows(experts * rank, order)?;
    Some([
        a.clone().reshaped(&[a.row_length(), rank, experts])?,
        columns.reshaped(&[b.rows(), rank, experts])?.transposed()?,
    ])
}

/// Where the import moves a matrix's rows, `b` has them; where it moves its columns, `a` has. PEFT's factors are the same
/// whichever way round a checkpoint stores the matrix.
fn laid_out(
    [a, b]: &[Tensor; 2],
    Renamed { name, layout, .. }: &Renamed,
    sizes: Sizes<'_>,
    factor: f32,
) -> Option<[Tensor; 2]> {
    // One column tells which: only a layout that leaves columns alone can take it and give one column back.
    let column = b.clone().gather_columns(1, b.row_length(), 0..1)?;
    let keeps_columns = |stored: Tensor| layout(stored, sizes).is_some_and(|laid| laid.row_length() == 1);
    let (a, b) = if name == EMBEDDING {
        // llama.cpp looks a token's row up in `a`.
        (a.clone().transposed()?, b.clone())
    } else if keeps_columns(column.clone()) {
        (a.clone(), layout(b.clone(), sizes)?)
    } else if keeps_columns(column.transposed()?) {
        (a.clone(), layout(b.clone().transposed()?, sizes)?)
    } else {
        (layout(a.clone(), sizes)?, b.clone())
    };
    Some([a, if factor == 1.0 { b } else { b.mapped(Function::Times(factor))? }])
}

//! Deciding every tensor's type, size and place. Whatever can be refused is refused here.

use std::collections::HashMap;
use std::ops::Range;

use super::keys::output_metadata;
use super::mix::{ModelFacts, Position};
use super::preset::Preset;
use crate::format::runtime::Runtimes;
use crate::format::{Format, registry};
use crate::model::gguf::{self, NewTensor};
use crate::model::role::{Role, is_read_by_row, layer_of, reason_to_keep};
use crate::model::{Metadata, Tensor};
use crate::text::plural;

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub struct Choices {
    pub preset: &'static Preset,
    pub pure: bool,
    pub embedding: Option<&'static Format>,
    pub output: Option<&'static Format>,
    pub allow_requantize: bool,
    pub strict: bool,
}

#[derive(Debug)]
pub struct Plan {
    pub preset: &'static Preset,
    /// In the order of the output.
    pub tensors: Vec<PlannedTensor>,
    pub header: Vec<u8>,
    pub output_bytes: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct PlannedTensor {
    pub source: Tensor,
    pub to: &'static Format,
    pub reason: String,
    /// The type that the rows did not fit.
    pub fell_back_from: Option<&'static Format>,
    /// Its bytes within the output.
    pub place: Range<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(
        "tensor {name} is already quantized, as {from}, and quantizing it again to {to} loses quality twice; \
             start from the original, or pass --allow-requantize"
    )]
    Requantize { name: String, from: &'static Format, to: &'static Format },
    #[error("tensor {name} is {from}, which qtool can copy but not decode; start from the original")]
    NoDecoder { name: String, from: &'static Format },
    #[error("{flag}: qtool cannot write {format} to a GGUF; `qtool formats` lists what it encodes")]
    Unwritable { flag: &'static str, format: &'static Format },
    #[error(
        "tensor {0} is read by row, and the runtime for q4_polar aborts on that; give it another type, such as q5_k"
    )]
    PolarTable(String),
    #[error("--strict refuses fallbacks, and {} would fall back; the first is {name}: {reason}", plural(*count, "tensor"))]
    Strict { count: usize, name: String, reason: String },
    #[error("the file has no tensors, so there is nothing to quantize")]
    NoTensors,
}

impl Plan {
    pub fn new(metadata: &Metadata, tensors: &[Tensor], choices: &Choices) -> Result<Self, PlanError> {
        check_request(tensors, choices)?;
        let facts = ModelFacts::new(metadata, tensors);
        let mut sources = tensors.to_vec();
        sources.sort_by_cached_key(|tensor| (layer_of(&tensor.name()), tensor.name.clone()));

        let mut seen_by_role = HashMap::new();
        let mut tensors = Vec::new();
        for source in sources {
            let (wanted, reason) = match reason_to_keep(&source, &facts.architecture) {
                // One key turns QJL on for a whole file, and it is off in the output.
                Some(_) if source.format.gguf_id().is_none() => (&registry::F32, "QJL is never written".into()),
                Some(why) => (source.format, format!("kept: {why}")),
                None => {
                    let role = Role::of(&source.name());
                    let seen = seen_by_role.entry(role).or_insert(0);
                    let position = facts.position(&source.name(), role, *seen);
                    *seen += 1;
                    choose(&source, role, position, &facts, choices)?
                }
            };
            tensors.push(PlannedTensor::new(source, wanted, reason, choices)?);
        }

        let mut fallbacks = tensors.iter().filter(|tensor| tensor.fell_back_from.is_some());
        if choices.strict
            && let Some(first) = fallbacks.next()
        {
            return Err(PlanError::Strict {
                count: 1 + fallbacks.count(),
                name: first.source.name(),
                reason: first.reason.clone(),
            });
        }

        let formats: Vec<_> = tensors.iter().map(|tensor| tensor.to).collect();
        let table: Vec<_> = tensors.iter().map(PlannedTensor::table_entry).collect();
        let layout = gguf::lay_out(&output_metadata(metadata, choices.preset, &formats), &table);
        for (tensor, place) in tensors.iter_mut().zip(layout.places) {
            tensor.place = place;
        }
        let warnings = warnings(&tensors, choices);
        Ok(Self { preset: choices.preset, tensors, header: layout.header, output_bytes: layout.file_bytes, warnings })
    }

    pub fn weights(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.source.weights()).sum()
    }

    /// Over all tensors, those that are copied included, as llama.cpp reports it.
    pub fn bits_per_weight(&self) -> f64 {
        self.tensors.iter().map(PlannedTensor::bytes).sum::<u64>() as f64 * 8.0 / self.weights().max(1) as f64
    }

    pub fn runtimes(&self) -> Runtimes {
        let start = if self.tensors.iter().all(|tensor| tensor.source.beyond_llama_cpp().is_none()) {
            Runtimes::UPSTREAM
        } else {
            Runtimes::QTOOL
        };
        self.tensors.iter().fold(start, |runtimes, tensor| runtimes.and(tensor.to.runtimes))
    }
}

impl PlannedTensor {
    fn new(source: Tensor, wanted: &'static Format, mut reason: String, choices: &Choices) -> Result<Self, PlanError> {
        let row_length = source.row_length();
        let mut fallbacks = std::iter::successors(Some(wanted), |format| format.fallback);
        let to = fallbacks.find(|format| format.fits_row(row_length)).unwrap_or(&registry::F16);
        if to != wanted {
            let block = wanted.block_weights();
            reason = format!(
                "fallback from {wanted} to {to}: rows of {row_length} are not a multiple of its block of {block}"
            );
        }

        let from = source.format;
        if from != to && !from.can_decode() {
            return Err(PlanError::NoDecoder { name: source.name(), from });
        }
        if from != to && from.is_quantized() && to.is_quantized() && !choices.allow_requantize {
            return Err(PlanError::Requantize { name: source.name(), from, to });
        }
        Ok(Self { source, to, reason, fell_back_from: (to != wanted).then_some(wanted), place: 0..0 })
    }

    pub fn bytes(&self) -> u64 {
        self.place.end - self.place.start
    }

    pub fn is_copied(&self) -> bool {
        self.source.format == self.to
    }

    fn table_entry(&self) -> NewTensor<'_> {
        NewTensor { name: &self.source.name, shape: self.source.trimmed_shape(), format: self.to }
    }
}

fn check_request(tensors: &[Tensor], choices: &Choices) -> Result<(), PlanError> {
    for (flag, format) in [("--token-embedding-type", choices.embedding), ("--output-tensor-type", choices.output)] {
        if let Some(format) = format.filter(|format| !format.can_encode() || format.gguf_id().is_none()) {
            return Err(PlanError::Unwritable { flag, format });
        }
    }
    if tensors.is_empty() { Err(PlanError::NoTensors) } else { Ok(()) }
}

/// The type for a tensor that may be converted, before its rows are looked at, and why.
fn choose(
    tensor: &Tensor,
    role: Role,
    position: Position,
    facts: &ModelFacts,
    choices: &Choices,
) -> Result<(&'static Format, String), PlanError> {
    let is_embedding = role == Role::Embedding;
    let role = if is_embedding && facts.tied { Role::Output } else { role };
    let would_abort = |format: &Format| *format == registry::Q4_POLAR && is_read_by_row(&tensor.name());

    let by_flag = (choices.embedding.filter(|_| is_embedding).map(|format| (format, "--token-embedding-type")))
        .or(choices.output.filter(|_| role == Role::Output).map(|format| (format, "--output-tensor-type")));
    let preset = choices.preset;
    match by_flag {
        Some((format, _)) if would_abort(format) => Err(PlanError::PolarTable(tensor.name())),
        Some((format, flag)) => Ok((format, flag.into())),
        None if would_abort(preset.base) => {
            let role = if role == Role::Output { role } else { Role::Embedding };
            let format = facts.mix(preset, tensor, role, position).unwrap_or(&registry::Q5_K);
            Ok((format, "a table read by row is never q4_polar".into()))
        }
        None => Ok(match facts.mix(preset, tensor, role, position).filter(|_| !choices.pure) {
            Some(format) => (format, format!("{} mix: {}", preset.name(), role.describe())),
            None => (preset.base, "base type".into()),
        }),
    }
}

fn warnings(tensors: &[PlannedTensor], choices: &Choices) -> Vec<String> {
    let mut warnings = Vec::new();
    if tensors.iter().any(|tensor| *tensor.source.format == registry::Q4_POLAR_QJL) {
        warnings.push(
            "the input has polarquant.use_qjl on, so q4_polar is decoded with the QJL correction; \
             elizaOS's runtime ignores that key, and its converter may have used other signs"
                .into(),
        );
    }
    warnings.extend(tensors.iter().filter_map(|tensor| tensor.source.beyond_llama_cpp()));
    let has = |role| tensors.iter().any(|tensor| Role::of(&tensor.source.name()) == role);
    if choices.embedding.is_some() && !has(Role::Embedding) {
        warnings.push("--token-embedding-type has no effect: the model has no token_embd.weight".into());
    }
    if choices.output.is_some() && !has(Role::Output) && (choices.embedding.is_some() || !has(Role::Embedding)) {
        warnings.push("--output-tensor-type has no effect: the model has no output.weight".into());
    }
    warnings
}

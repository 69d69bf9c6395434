//! What a caller asks to be quantized, and how.

use std::path::PathBuf;

use super::method::{ImportanceSource, Method};
use super::plan::{Budget, PlanOptions, Preset, PresetError, TypeRecipe};
use crate::arch::ContextConfig;
use crate::base::names;
use crate::format::Format;

pub struct QuantizeOptions {
    pub input: PathBuf,
    pub contents: Contents,
    /// The model that the input is an adapter for.
    pub base: Option<PathBuf>,
    /// To merge into the input, each with its scale.
    pub adapters: Vec<(PathBuf, f32)>,
    pub goal: Goal,
    /// A file or a folder; by default, beside the input.
    pub output: Option<PathBuf>,
    pub replace: Replace,
    pub plan: PlanOptions,
    /// Files of rules to try after those in `plan`.
    pub rule_files: Vec<PathBuf>,
    pub method: Method,
    pub save_imatrix: Option<PathBuf>,
    /// Whether the output names the importance matrix or the text.
    pub records_provenance: bool,

    /// Counted from 1.
    pub only_shard: Option<usize>,
    pub resume: bool,
    /// Leave alone an output whose files are all there, from the same input and settings.
    pub skip_existing: bool,
    pub dry_run: bool,
    pub save_plan: Option<PathBuf>,
}

/// What is taken from the input.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    TextModel,
    /// The encoders for pictures and sound.
    Projector,
    DraftLayers,
    /// The tensors of safetensors under their own names, and no keys.
    TensorsOnly,
}

impl Contents {
    /// What a default name starts with. llama.cpp finds such files beside a model by it.
    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::Projector => "mmproj-",
            Self::DraftLayers => "mtp-",
            Self::TextModel | Self::TensorsOnly => "",
        }
    }
}

/// Which existing files the outputs may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Replace {
    Nothing,
    /// As llama-quantize replaces its output. Only a model does so, and a quantized one never replaces one in floats.
    AllButOriginals,
    Anything,
}

/// What decides the tensors' types.
#[derive(Clone)]
pub enum Goal {
    /// An output for each. With none, only an importance matrix is saved.
    Recipes(Vec<NamedRecipe>),
    /// An output for each. With no candidates, the usual ones.
    Budgets {
        budgets: Vec<Budget>,
        candidates: Vec<&'static Format>,
    },
    /// An output for each size of memory, which must hold the session too.
    Memory {
        sizes: Vec<u64>,
        session: ContextConfig,
        candidates: Vec<&'static Format>,
    },
    /// Another model's types.
    Like(PathBuf),
    SavedPlan(PathBuf),
}

/// A recipe, with what its output's default name ends in.
#[derive(Clone)]
pub struct NamedRecipe {
    pub recipe: TypeRecipe,
    pub label: String,
}

impl NamedRecipe {
    /// A preset by name or number, or `copy`.
    pub fn parse(name: &str) -> Result<Self, PresetError> {
        let typed = names::normalise(name).to_uppercase();
        if typed == "COPY" {
            return Ok(Self { recipe: TypeRecipe::Copy, label: typed });
        }
        let preset = Preset::by_name(name)?;
        let label = if typed.parse::<u32>().is_ok() { preset.name().to_uppercase() } else { typed };
        Ok(Self { recipe: TypeRecipe::Preset(preset), label })
    }
}

impl QuantizeOptions {
    /// A dry run of a preset runs no model, unless it is to save its plan or to say what would be kept.
    pub(super) fn measures(&self) -> bool {
        !self.dry_run || self.resume || self.skip_existing || self.save_plan.is_some()
    }

    /// The files that it reads, apart from the model's own.
    pub(super) fn other_inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let goal = match &self.goal {
            Goal::Like(path) | Goal::SavedPlan(path) => Some(path),
            Goal::Recipes(_) | Goal::Budgets { .. } | Goal::Memory { .. } => None,
        };
        let importance = match &self.method.importance {
            ImportanceSource::Imatrix { paths, .. } => &paths[..],
            ImportanceSource::Calibration { text, .. } => &text.files,
            ImportanceSource::Estimate | ImportanceSource::Probe => &[],
        };
        goal.into_iter().chain(importance).chain(&self.rule_files)
    }

    /// The files that it writes, apart from models.
    pub(super) fn other_outputs(&self) -> impl Iterator<Item = &PathBuf> {
        let text = if let ImportanceSource::Calibration { save_text, .. } = &self.method.importance {
            save_text
        } else {
            &None
        };
        [&self.save_plan, &self.save_imatrix, text].into_iter().flatten()
    }
}

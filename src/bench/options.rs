//! What a run of `bench` is asked for.

use std::path::PathBuf;

use super::catalogue::{Catalogue, Shape};
use super::key::Key;
use super::whole_model::Tests;
use crate::arch::Network;
use crate::base::text::distinct;
use crate::error::{Result, ensure};
use crate::format::{Format, registry};
use crate::model::{Model, Tensor};
use crate::verify::{KernelOptions, Tolerances};

pub(super) const MAX_REGRESSION_PERCENT: f64 = 5.0;

/// How a model is tested, in whatever the user does not say.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    pub contexts: &'static [usize],
    pub prompt_tokens: usize,
    pub generate_tokens: usize,
}

impl Effort {
    pub const USUAL: Self = Self { contexts: &[0, 4096], prompt_tokens: 512, generate_tokens: 128 };
    /// For a slow device.
    pub const SLIGHT: Self = Self { contexts: &[0], prompt_tokens: 16, generate_tokens: 4 };
}

pub struct BenchOptions {
    pub kernels: KernelOptions,
    /// In place of the adapter's name.
    pub label: Option<String>,
    pub is_quick: bool,
    /// Time the CPU's codecs, and no kernel.
    pub codecs: bool,
    /// Time models on the CPU, and no kernel.
    pub on_cpu: bool,
    /// Empty lists leave the choice to us.
    pub shapes: Vec<Shape>,
    pub tokens: Vec<usize>,
    /// Whose shapes and formats to time, and how it is run.
    pub model: Option<PathBuf>,
    pub contexts: Vec<usize>,
    pub prompt_tokens: Option<usize>,
    pub generate_tokens: Option<usize>,
    pub keys: Option<&'static Format>,
    pub values: Option<&'static Format>,
    pub wall_clock: bool,
    /// Search for the best tuning of our kernels.
    pub tunes: bool,
    /// Whether the run will be a baseline, which needs more samples.
    pub is_kept: bool,
    pub baseline: Option<PathBuf>,
    /// In place of a baseline, the old versions of the kernels, to time in turns with them.
    pub against: Option<KernelOptions>,
    pub max_regression_percent: Option<f64>,
    pub tolerances: Tolerances,
    /// Files that the caller has read, and files that it will write. One that may not be is refused before any work.
    pub other_inputs: Vec<PathBuf>,
    pub reports: Vec<PathBuf>,
}

impl BenchOptions {
    /// Whether nothing that the user has asked for rules a case out.
    pub(super) fn selects(&self, key: &Key) -> bool {
        if !key.is_of_whole_model() {
            return self.catalogue().selects(key);
        }
        // Which of the standard models' tests are run depends on the card's speed and memory.
        let is_usual = self.contexts.is_empty() && (!self.is_quick || key.rows == 0);
        self.model.is_some() && (is_usual || self.contexts.contains(&(key.rows as usize)))
    }

    /// Whether it is a report on the card as a whole, which starts with the standard models.
    pub(super) fn is_general(&self) -> bool {
        !(self.names_kernels() || self.model.is_some() || !self.kernels.ggml.is_empty() || self.codecs)
    }

    fn names_kernels(&self) -> bool {
        let KernelOptions { selection, manifests, .. } = &self.kernels;
        let names_cases =
            !selection.formats.is_empty() || !selection.ops.is_empty() || !selection.activations.is_empty();
        names_cases || !self.shapes.is_empty() || !self.tokens.is_empty() || !manifests.is_empty() || self.tunes
    }

    pub(super) fn sizes_tests(&self) -> bool {
        !self.contexts.is_empty() || self.prompt_tokens.is_some() || self.generate_tokens.is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        let shapes_tests = self.sizes_tests() || self.keys.is_some() || self.values.is_some();
        ensure!(
            !shapes_tests || self.model.is_some() || self.is_general(),
            Invalid,
            "contexts, lengths and cache types are for a model; name one, or choose no kernels, to run the standard ones"
        );
        let is_for_a_gpu = self.names_kernels() || self.against.is_some() || self.kernels.adapter.is_some();
        ensure!(
            !self.on_cpu || !is_for_a_gpu,
            Invalid,
            "the CPU runs only whole models, so it takes no choice of kernels or adapter"
        );
        ensure!(!self.on_cpu || self.model.is_some() || self.is_general(), Invalid, "llama-bench needs a model's file");
        Ok(())
    }

    pub(super) fn tests(&self, model: &Model, effort: &Effort) -> Tests {
        let prompt_tokens = self.prompt_tokens.unwrap_or(effort.prompt_tokens);
        let generate_tokens = self.generate_tokens.unwrap_or(effort.generate_tokens);
        let trained = Network::of(model).map_or(usize::MAX, |network| network.context);
        let is_wanted = |&context: &usize| {
            context == 0 || !self.is_quick && context + prompt_tokens.max(generate_tokens) <= trained
        };
        let usual = effort.contexts.iter().copied().filter(is_wanted).collect();
        Tests {
            model: model.path().file_name().unwrap_or_default().to_string_lossy().into(),
            model_bytes: model.tensors().iter().map(Tensor::bytes).sum(),
            is_generated: false,
            is_quick: self.is_quick,
            contexts: distinct(if self.contexts.is_empty() { usual } else { self.contexts.clone() }),
            prompt_tokens,
            generate_tokens,
            keys: self.keys.unwrap_or(&registry::F16),
            values: self.values.unwrap_or(&registry::F16),
        }
    }

    pub(super) fn catalogue(&self) -> Catalogue {
        Catalogue {
            selection: self.kernels.selection.clone(),
            shapes: self.shapes.clone(),
            tokens: self.tokens.clone(),
            is_quick: self.is_quick && self.model.is_none(),
        }
    }
}

//! What a run of `bench` is asked for.

use std::path::PathBuf;

use super::catalogue::{Catalogue, Shape};
use super::record::Key;
use super::whole_model::Tests;
use crate::arch::Network;
use crate::base::text::distinct;
use crate::format::Format;
use crate::model::Model;
use crate::verify::{KernelOptions, Tolerances};

pub(super) const MAX_REGRESSION_PERCENT: f64 = 5.0;
/// A model's longer context, its prompt and what it generates, unless they are given: on a GPU, and on a slow device.
const USUAL_TOKENS: [usize; 3] = [4096, 512, 128];
const FEW_TOKENS: [usize; 3] = [0, 16, 4];

pub struct BenchOptions {
    pub kernels: KernelOptions,
    /// Time the CPU's codecs, and no kernel.
    pub codecs: bool,
    /// Empty lists leave the choice to us.
    pub shapes: Vec<Shape>,
    pub tokens: Vec<usize>,
    /// Whose shapes and formats to time, and how it is run.
    pub model: Option<PathBuf>,
    pub contexts: Vec<usize>,
    pub prompt_tokens: Option<usize>,
    pub generate_tokens: Option<usize>,
    pub keys: &'static Format,
    pub values: &'static Format,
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
        self.model.is_some() && (self.contexts.is_empty() || self.contexts.contains(&(key.rows as usize)))
    }

    pub(super) fn tests(&self, model: &Model, is_slow: bool) -> Tests {
        let [context, prompt, generate] = if is_slow { FEW_TOKENS } else { USUAL_TOKENS };
        let (prompt_tokens, generate_tokens) =
            (self.prompt_tokens.unwrap_or(prompt), self.generate_tokens.unwrap_or(generate));
        let trained = Network::of(model).map_or(usize::MAX, |network| network.context);
        let usual = if context + prompt_tokens.max(generate_tokens) <= trained { vec![0, context] } else { vec![0] };
        Tests {
            model: model.path().file_name().unwrap_or_default().to_string_lossy().into(),
            contexts: distinct(if self.contexts.is_empty() { usual } else { self.contexts.clone() }),
            prompt_tokens,
            generate_tokens,
            keys: self.keys,
            values: self.values,
        }
    }

    pub(super) fn catalogue(&self) -> Catalogue {
        Catalogue {
            selection: self.kernels.selection.clone(),
            shapes: self.shapes.clone(),
            tokens: self.tokens.clone(),
        }
    }
}

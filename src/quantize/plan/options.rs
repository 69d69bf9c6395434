//! What a plan is made from: a recipe, and the options that hold for every output of a run.

use std::collections::{BTreeSet, HashMap};

use super::keys::{Digests, FILE_TYPE_KEY, Provenance};
use super::layout::Split;
use super::overrides::KeyOverride;
use super::preset::Preset;
use super::reason::{Reason, Safeguard};
use super::rules::TypeRule;
use crate::format::Format;
use crate::model::{Metadata, Model, Value};

/// What gives a type to the tensors that no option names.
#[derive(Clone, Debug)]
pub enum TypeRecipe {
    Preset(&'static Preset),
    /// Every tensor keeps its type.
    Copy,
    List(TypeList),
}

/// A type for each tensor: from another file, a saved plan or a size target.
#[derive(Clone, Debug)]
pub struct TypeList {
    /// Completes "tensor NAME is not in ...".
    pub source: String,
    /// The preset whose size the types were chosen for.
    pub preset: Option<&'static str>,
    pub file_type: Option<u32>,
    /// By the tensor's name in the output, with the reason.
    pub types: HashMap<String, (&'static Format, Reason)>,
}

/// By the tensor's name in the output.
pub type Safeguards = HashMap<String, (&'static Format, Safeguard)>;

#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    /// No mix: every matrix gets the base type.
    pub pure: bool,
    pub embedding: Option<&'static Format>,
    pub output: Option<&'static Format>,
    pub leave_output: bool,
    /// The first that matches decides.
    pub rules: Vec<TypeRule>,
    /// Types in place of the recipe's.
    pub safeguards: Safeguards,
    pub allow_requantize: bool,
    /// Refuse fallbacks.
    pub strict: bool,
    pub pruned_layers: BTreeSet<u64>,
    pub overrides: Vec<KeyOverride>,
    pub split: Split,
    /// Whether there is an importance matrix, calibration or a probe, which changes some mixes.
    pub measured: bool,
    /// Whether to warn of a rotated format in a model that is not equalized.
    pub expects_equalizing: bool,
    pub provenance: Option<Provenance>,
    pub digests: Option<Digests>,
    /// Whether to drop the input's provenance even from a plain copy.
    pub drops_provenance: bool,
    /// A text to record in every file, by which the caller can later tell what it came from.
    pub stamp: Option<String>,
}

impl PlanOptions {
    pub const STAMP_KEY: &str = "qtool.release";

    pub fn stamp_keys(&self) -> Metadata {
        let mut keys = Metadata::default();
        self.stamp.iter().for_each(|stamp| keys.set(Self::STAMP_KEY, stamp.as_str().into()));
        keys
    }
}

impl TypeRecipe {
    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::Preset(preset) => Some(preset.name()),
            Self::Copy => Some("copy"),
            Self::List(list) => list.preset,
        }
    }

    pub(super) fn file_type(&self, input: &Model) -> Option<u32> {
        match self {
            Self::Preset(preset) => preset.file_type,
            Self::Copy => file_type_of(input),
            Self::List(list) => list.file_type,
        }
    }
}

impl TypeList {
    /// The types that another model has.
    pub fn like(other: &Model) -> Self {
        let source = crate::base::text::printable(other.path().file_name().unwrap_or_default().as_encoded_bytes());
        let reason = Reason::Like(source.as_str().into());
        let types = other.tensors().iter().map(|tensor| (tensor.name(), (tensor.format(), reason.clone())));
        Self { types: types.collect(), preset: None, file_type: file_type_of(other), source }
    }
}

fn file_type_of(model: &Model) -> Option<u32> {
    model.metadata().get(FILE_TYPE_KEY).and_then(Value::as_u64)?.try_into().ok()
}

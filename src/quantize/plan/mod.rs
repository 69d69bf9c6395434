//! Deciding every tensor's type, size and place. Whatever can be refused is refused here.

mod allocate;
mod budget;
mod choose;
mod keys;
mod layout;
mod mix;
mod options;
mod overrides;
mod preset;
mod prices;
mod prune;
mod reason;
mod rules;
mod safeguards;
mod sample;
mod saved;
mod sensitivity;
mod tensor;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::BTreeSet;

pub use budget::{Budget, BudgetSolver};
use choose::TypeChooser;
pub use keys::{CHUNKS_KEY, Digests, Provenance};
pub use layout::{PlannedFile, Split};
use mix::ModelFacts;
pub use options::{PlanOptions, Safeguards, TypeList, TypeRecipe};
pub use overrides::KeyOverride;
use overrides::overridden;
use preset::commonest_type;
pub use preset::{Preset, PresetError};
pub use reason::{Reason, Safeguard, TypeOverride};
use rules::RuleIndex;
pub use rules::{TypeRule, read_rules};
pub use safeguards::{Inspection, needs_tensor_scale};
pub use saved::SavedPlan;
pub use tensor::{GAINS, PlannedTensor};
pub use warnings::PlanWarning;

use crate::arch::roles::{in_layer, layer_of};
use crate::base::text::{plural, printable};
use crate::check::Header;
use crate::error::{Result, bail, ensure};
use crate::format::Format;
use crate::format::runtime::Runtimes;
use crate::model::{Model, Tensor};

#[derive(Debug)]
pub struct Plan {
    /// The preset's name, if there is one.
    pub preset: Option<&'static str>,
    pub file_type: Option<u32>,
    /// In the order of the output, which does not depend on the recipe.
    pub tensors: Vec<PlannedTensor>,
    pub files: Vec<PlannedFile>,
    pub warnings: Vec<PlanWarning>,
    /// A model with its keys and no tensors.
    keys: Model,
}

impl Plan {
    pub fn new(model: &Model, recipe: &TypeRecipe, options: &PlanOptions) -> Result<Self> {
        ensure!(!model.tensors().is_empty(), Invalid, "the file has no tensors, so there is nothing to quantize");
        let is_imatrix = model.metadata().text("general.type") == Some("imatrix");
        ensure!(!is_imatrix, Invalid, "it is an importance matrix, and not a model");
        let rules = options.rules.iter().map(|rule| rule.format);
        check_writable(options.embedding.into_iter().chain(options.output).chain(rules))?;
        let sources = in_output_order(model, options)?;
        let facts = ModelFacts::new(model.metadata(), sources.iter().map(|(tensor, _)| *tensor), options.measured);

        let rules = &RuleIndex::new(&options.rules);
        let (mut chooser, mut tensors) = (TypeChooser::new(facts, recipe, options, rules), Vec::new());
        for (source, name) in sources {
            let choice = chooser.choose(source, &printable(&name))?;
            tensors.push(PlannedTensor::new(source, name, choice, options.allow_requantize)?);
        }
        let mut fallbacks = tensors.iter().filter_map(|tensor| Some((tensor.name(), tensor.describe_fallback()?)));
        if options.strict
            && let Some((name, fallback)) = fallbacks.next()
        {
            let count = plural(1 + fallbacks.count(), "tensor");
            bail!(Invalid + AllowFallbacks, "{count} would fall back; the first is {name}: {fallback}");
        }

        let formats: Vec<_> = tensors.iter().map(|tensor| tensor.to).collect();
        let file_type = recipe.file_type(model);
        let mut metadata = keys::output_metadata(model, file_type, &formats, &options.pruned_layers)?;
        if !options.drops_provenance && tensors.iter().all(PlannedTensor::is_copied) {
            keys::copy_provenance(model.metadata(), &mut metadata);
        }
        if !options.pruned_layers.is_empty() {
            prune::check(model, &model.derive(metadata.clone(), outline(&tensors)), &options.pruned_layers)?;
        }
        if !options.overrides.is_empty() {
            metadata = overridden(&model.derive(metadata, outline(&tensors)), &options.overrides)?;
        }
        options.provenance.iter().for_each(|provenance| provenance.write(&mut metadata));
        options.stamp.iter().for_each(|stamp| metadata.set(PlanOptions::STAMP_KEY, stamp.as_str().into()));
        if let Some(digests) = options.digests {
            Digests::KEYS
                .into_iter()
                .zip(digests.values(recipe.name()))
                .for_each(|(key, value)| metadata.set(key, value));
        }
        let files = layout::lay_out(&metadata, &mut tensors, options.split, model.files().count())?;
        let warnings = warnings::find(&metadata, &tensors, &files, options, rules);
        Ok(Self {
            preset: recipe.name(),
            file_type,
            tensors,
            files,
            warnings,
            keys: model.derive(metadata, Vec::new()),
        })
    }

    /// Whether the plan has digests, and the model has the same ones.
    pub fn has_origin_of(&self, model: &Model) -> bool {
        Digests::KEYS
            .iter()
            .all(|key| model.metadata().get(key).is_some_and(|one| Some(one) == self.keys.metadata().get(key)))
    }

    /// Whether the model also has its types.
    pub fn describes(&self, model: &Model) -> bool {
        let has_type =
            |planned: &PlannedTensor| model.tensor(&planned.name()).is_some_and(|one| one.format() == planned.to);
        self.has_origin_of(model) && self.tensors.iter().all(has_type)
    }

    /// The name of the preset that it is most like, by the type that most of its weights have.
    pub fn commonest_type(&self) -> &'static str {
        commonest_type(
            self.tensors
                .iter()
                .filter(|tensor| tensor.reason.is_by_recipe())
                .map(|tensor| (tensor.to, tensor.source.weights())),
        )
        .unwrap_or(self.tensors[0].to.name())
    }

    pub fn weights(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.source.weights()).sum()
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(PlannedTensor::bytes).sum()
    }

    pub fn output_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Over all tensors, those that are copied included, as llama.cpp reports it.
    pub fn bits_per_weight(&self) -> f64 {
        self.tensor_bytes() as f64 * 8.0 / self.weights().max(1) as f64
    }

    /// Those that have all its types.
    pub fn runtimes(&self) -> Runtimes {
        self.tensors.iter().fold(Runtimes::UPSTREAM, |runtimes, tensor| runtimes.and(tensor.to.runtimes))
    }

    pub fn loads_in(&self) -> &'static str {
        Header::of(&self.model_with(Vec::new())).loads_in(self.runtimes())
    }

    /// The output, with the input's weights in every tensor but these, which go by their places in the plan.
    pub fn model_with(&self, replacements: Vec<(usize, Tensor)>) -> Model {
        let mut tensors = outline(&self.tensors);
        for (index, tensor) in replacements {
            tensors[index] = tensor.renamed(&self.tensors[index].name());
        }
        self.keys.derive(self.keys.metadata().clone(), tensors)
    }
}

/// Tensors with the output's names and shapes.
fn outline(tensors: &[PlannedTensor]) -> Vec<Tensor> {
    tensors.iter().map(|tensor| tensor.source.clone().renamed(&tensor.name())).collect()
}

fn check_writable(mut formats: impl Iterator<Item = &'static Format>) -> Result<()> {
    match formats.find(|format| !format.is_writable()) {
        Some(format) => {
            bail!(Unsupported, "qtool cannot write {format} to a GGUF; `qtool formats` lists what it encodes")
        }
        None => Ok(()),
    }
}

/// The tensors that are not pruned, each with its name in the output.
fn in_output_order<'a>(model: &'a Model, options: &PlanOptions) -> Result<Vec<(&'a Tensor, Vec<u8>)>> {
    let (pruned, layer) = (&options.pruned_layers, |tensor: &Tensor| layer_of(&tensor.name()));
    let layers: BTreeSet<_> = model.tensors().iter().filter_map(layer).collect();
    if let Some(missing) = pruned.difference(&layers).next() {
        bail!(Invalid, "the model has no layer {missing} to prune");
    }
    ensure!(pruned.is_empty() || *pruned != layers, Invalid, "pruning would leave no layer");

    let mut tensors: Vec<_> =
        model.tensors().iter().filter(|tensor| layer(tensor).is_none_or(|layer| !pruned.contains(&layer))).collect();
    match options.split {
        Split::Keep => tensors.sort_by_key(|tensor| tensor.place()),
        _ => tensors.sort_by_cached_key(|tensor| (layer(tensor), tensor.name.clone())),
    }
    let renamed = |tensor: &'a Tensor| match layer(tensor).map(|layer| (layer, pruned.range(..layer).count() as u64)) {
        Some((layer, gone @ 1..)) => (tensor, in_layer(&tensor.name, layer - gone)),
        _ => (tensor, tensor.name.clone()),
    };
    Ok(tensors.into_iter().map(renamed).collect())
}

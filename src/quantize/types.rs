//! What decides the tensors' types, once the files that a run names for that have been read.

use super::method::{ImportanceSource, Method};
use super::options::{Goal, NamedRecipe, QuantizeOptions};
use super::plan::{Budget, PlanOptions, Preset, Provenance, SavedPlan, Split, TypeList, TypeRecipe, read_rules};
use crate::arch::{Memory, Network};
use crate::error::{Context, Result, ensure};
use crate::format::{Effort, Format, registry};
use crate::import;
use crate::model::Model;

pub enum Types {
    Recipes(Vec<NamedRecipe>),
    Saved(SavedPlan),
    Budgets(Vec<Budget>, Vec<&'static Format>),
}

impl Types {
    pub fn read(goal: &Goal, model: &Model) -> Result<Self> {
        Ok(match goal {
            Goal::Recipes(recipes) => Self::Recipes(recipes.clone()),
            Goal::Budgets { budgets, candidates } => Self::Budgets(budgets.clone(), candidates.clone()),
            Goal::Memory { sizes, session, candidates } => {
                let network = Network::of(model).context("the model's memory cannot be worked out")?;
                let Memory { cache_bytes, compute_bytes, .. } = Memory::of(model, &network, *session);
                let budget = |&bytes| Budget::Memory {
                    bytes,
                    context: session.context,
                    taken: cache_bytes.saturating_add(compute_bytes),
                };
                Self::Budgets(sizes.iter().map(budget).collect(), candidates.clone())
            }
            Goal::SavedPlan(path) => Self::Saved(SavedPlan::read(path)?),
            Goal::Like(other) => {
                let list = TypeList::like(&import::open(other)?.model);
                let label = list.file_type.and_then(Preset::by_number).map_or("like", Preset::name).to_uppercase();
                Self::Recipes(vec![NamedRecipe { recipe: TypeRecipe::List(list), label }])
            }
        })
    }

    pub fn labels(&self) -> Vec<String> {
        match self {
            Self::Recipes(recipes) => recipes.iter().map(|named| named.label.clone()).collect(),
            Self::Saved(saved) => vec![saved.label.clone()],
            Self::Budgets(budgets, _) => budgets.iter().map(Budget::label).collect(),
        }
    }

    pub fn are_sizes(&self) -> bool {
        matches!(self, Self::Budgets(..))
    }

    /// Whether some output's types are chosen by their prices.
    pub fn are_priced(&self, method: &Method) -> bool {
        let Self::Recipes(recipes) = self else { return self.are_sizes() };
        recipes.iter().any(|named| method.chooses_within(&named.recipe).is_some())
    }

    /// For each output, a type that stands for most of its matrices.
    pub fn main_formats(&self) -> Vec<&'static Format> {
        let of_recipe = |named: &NamedRecipe| match named.recipe {
            TypeRecipe::Preset(preset) => preset.base,
            _ => &registry::Q4_K,
        };
        match self {
            Self::Recipes(recipes) => recipes.iter().map(of_recipe).collect(),
            Self::Saved(_) | Self::Budgets(..) => vec![&registry::Q4_K; self.labels().len()],
        }
    }
}

/// The run's own, with what its files and a saved plan add.
pub fn plan_options(run: &QuantizeOptions, types: &Types, provenance: Option<Provenance>) -> Result<PlanOptions> {
    let (mut options, method) = (run.plan.clone(), &run.method);
    for path in &run.rule_files {
        options.rules.extend(read_rules(path)?);
    }
    options.measured = provenance.is_some() || matches!(method.importance, ImportanceSource::Probe);
    options.expects_equalizing = method.equalize.is_none() && method.effort != Effort::Fast;
    options.drops_provenance = !run.records_provenance;
    options.provenance = if run.records_provenance { provenance } else { None };
    if let Types::Saved(saved) = types {
        ensure!(
            options.measured || !saved.measured || saved.probe.is_some(),
            Invalid + GiveImportance,
            "the plan was made with measured importance"
        );
        ensure!(
            !method.calibrates() || saved.pruned_layers.is_empty(),
            Invalid,
            "the plan prunes layers, which calibration cannot"
        );
        options.pruned_layers.extend(&saved.pruned_layers);
        if options.split == Split::None {
            options.split = saved.split;
        }
    }
    ensure!(
        options.split != Split::None || method.journal || !(run.resume || run.only_shard.is_some()),
        Invalid + WriteShards,
        "resuming, and writing one shard, need an output in shards"
    );
    ensure!(run.save_plan.is_none() || types.labels().len() == 1, Invalid, "a saved plan is for one preset or size");
    Ok(options)
}

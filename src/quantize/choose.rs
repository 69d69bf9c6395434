//! The type that one tensor is meant to have: by a flag, or else by the recipe.

use anyhow::Context;

use super::mix::{ModelFacts, Position};
use super::{Choices, Preset, Recipe};
use crate::format::{Format, registry};
use crate::model::Tensor;
use crate::model::role::{Role, is_read_by_row};

/// These are also the reasons that a plan gives.
pub const EMBEDDING_FLAG: &str = "--token-embedding-type";
pub const OUTPUT_FLAG: &str = "--output-tensor-type";
pub const LEAVE_FLAG: &str = "--leave-output-tensor";

/// A type before the tensor's rows are looked at, and why.
pub type Choice = (&'static Format, String);

pub fn by_flag(tensor: &Tensor, name: &str, facts: &ModelFacts, choices: &Choices) -> Option<Choice> {
    let flag = |format: Option<&'static Format>, applies: bool, flag: &str| {
        Some((format.filter(|_| applies)?, flag.to_owned()))
    };
    let rule = choices.rules.iter().find(|rule| rule.matches(name)).map(|rule| (rule.format, rule.to_string()));
    flag(Some(tensor.format), choices.leave_output && name == "output.weight", LEAVE_FLAG)
        .or(rule.clone().filter(|_| name == "per_layer_token_embd.weight"))
        .or(flag(choices.embedding, Role::of(name) == Role::Embedding, EMBEDDING_FLAG))
        .or(flag(choices.output, facts.role(name) == Role::Output, OUTPUT_FLAG))
        .or(rule)
}

pub fn by_recipe(
    tensor: &Tensor,
    name: &str,
    recipe: &Recipe,
    by_preset: impl Fn(&Preset) -> Choice,
) -> anyhow::Result<Choice> {
    match recipe {
        Recipe::Preset(preset) => Ok(by_preset(preset)),
        Recipe::Copy => Ok((tensor.format, "copied".into())),
        Recipe::List(list) => (list.types.get(name).cloned()).with_context(|| {
            format!("tensor {name} is not in {}; give it a --tensor-type, if the model is the same", list.source)
        }),
    }
}

pub fn by_preset(
    preset: &Preset,
    tensor: &Tensor,
    position: Position,
    facts: &ModelFacts,
    choices: &Choices,
) -> Choice {
    let role = facts.role(&tensor.name());
    if would_abort(preset.base, &tensor.name()) {
        let role = if role == Role::Output { role } else { Role::Embedding };
        let format = facts.mix(preset, tensor, role, position).unwrap_or(&registry::Q5_K);
        return (format, "a table read by row is never q4_polar".into());
    }
    match facts.mix(preset, tensor, role, position).filter(|_| !choices.pure) {
        Some(format) => (format, format!("{} mix: {}", preset.name(), role.describe())),
        None => (preset.base, "base type".into()),
    }
}

/// The runtime for q4_polar cannot look rows up in it.
pub fn would_abort(format: &Format, name: &str) -> bool {
    *format == registry::Q4_POLAR && is_read_by_row(name)
}

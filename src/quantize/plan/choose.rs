//! The type that each tensor is meant to have: the one it must keep, the one an option gives it, or the recipe's.

use std::collections::HashMap;

use super::mix::{ModelFacts, Position};
use super::options::{PlanOptions, TypeRecipe};
use super::preset::Preset;
use super::reason::{Reason, TypeOverride};
use super::rules::RuleIndex;
use super::tensor::would_abort;
use crate::arch::Role;
use crate::arch::kept::reason_to_keep;
use crate::arch::roles::{OUTPUT, PER_LAYER_EMBEDDING};
use crate::error::{Result, error};
use crate::format::{Format, registry};
use crate::model::Tensor;

/// A type before the tensor's rows are looked at, and why.
type Choice = (&'static Format, Reason);

/// Must be given the tensors in the order of the output, since the mixes count those of each role.
pub struct TypeChooser<'a> {
    facts: ModelFacts,
    recipe: &'a TypeRecipe,
    options: &'a PlanOptions,
    rules: &'a RuleIndex<'a>,
    seen_by_role: HashMap<Role, u64>,
}

impl<'a> TypeChooser<'a> {
    pub fn new(facts: ModelFacts, recipe: &'a TypeRecipe, options: &'a PlanOptions, rules: &'a RuleIndex<'a>) -> Self {
        Self { facts, recipe, options, rules, seen_by_role: HashMap::new() }
    }

    /// `name` is the tensor's in the output.
    pub fn choose(&mut self, tensor: &Tensor, name: &str) -> Result<Choice> {
        if let Some(cause) = reason_to_keep(tensor, &self.facts.architecture) {
            return Ok((tensor.format(), Reason::Kept(cause)));
        }
        let seen = self.seen_by_role.entry(Role::from_name(name)).or_default();
        let position = self.facts.position(name, Role::from_name(name), *seen);
        *seen += 1;
        let safeguard = self.options.safeguards.get(name).map(|&(format, why)| (format, Reason::Safeguard(why)));
        match (self.by_option(tensor, name).or(safeguard), self.recipe) {
            (Some(choice), _) => Ok(choice),
            (None, TypeRecipe::Preset(preset)) => Ok(self.by_preset(preset, tensor, position)),
            (None, TypeRecipe::Copy) => Ok((tensor.unscaled().format(), Reason::Copied)),
            (None, TypeRecipe::List(list)) => (list.types.get(name).cloned())
                .ok_or_else(|| error!(Invalid + SetTensorType, "tensor {name} is not in {}", list.source)),
        }
    }

    fn by_option(&self, tensor: &Tensor, name: &str) -> Option<Choice> {
        let options = self.options;
        let rule = self.rules.matching(name).next().map(|(_, rule)| (rule.format, Reason::Rule(rule.clone())));
        if options.leave_output && name == OUTPUT {
            return Some((tensor.format(), Reason::Override(TypeOverride::LeaveOutput)));
        }
        if name == PER_LAYER_EMBEDDING && rule.is_some() {
            return rule;
        }
        if Role::from_name(name) == Role::Embedding
            && let Some(format) = options.embedding
        {
            return Some((format, Reason::Override(TypeOverride::Embedding)));
        }
        if self.facts.role(name) == Role::Output
            && let Some(format) = options.output
        {
            return Some((format, Reason::Override(TypeOverride::Output)));
        }
        rule
    }

    fn by_preset(&self, preset: &Preset, tensor: &Tensor, position: Position) -> Choice {
        let role = self.facts.role(&tensor.name());
        let mix = |role| self.facts.first_match(preset.all_rules(), tensor, role, position);
        if would_abort(preset.base, &tensor.name()) {
            let format = mix(if role == Role::Output { role } else { Role::Embedding });
            return (format.unwrap_or(&registry::Q5_K), Reason::ReadByRow);
        }
        let (format, reason) = match mix(role) {
            Some(format) if !self.options.pure => (format, Reason::Mix { preset: preset.name(), role }),
            _ => (preset.base, Reason::BaseType),
        };
        // Such a checkpoint has no original to start from, and another type would lose more in no less room.
        let own = tensor.format();
        let is_best_as_it_is =
            own.is_quantized() && format.is_quantized() && own.bits_per_weight() <= format.bits_per_weight();
        if is_best_as_it_is && tensor.is_unpacked() && !self.options.allow_requantize {
            return (own, Reason::Kept("published in no more bits"));
        }
        (format, reason)
    }
}

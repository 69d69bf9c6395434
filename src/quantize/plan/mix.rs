//! Applying a preset's rules to the tensors of one model.

use crate::arch::Role;
use crate::arch::roles::{layer_of, numbered_layers};
use crate::format::Format;
use crate::model::{Metadata, Tensor, Value};

/// Gives `format` to the tensors of a role, or of any, for which every condition holds.
#[derive(Debug)]
pub struct Rule {
    pub role: Option<Role>,
    pub when: &'static [Condition],
    pub format: &'static Format,
}

pub const fn rule(role: Role, when: &'static [Condition], format: &'static Format) -> Rule {
    Rule { role: Some(role), when, format }
}

#[derive(Debug)]
pub enum Condition {
    /// Among the first so many tensors of its role.
    Before(u64),
    /// Within the first `1 / n` of the layers.
    InFirst(u64),
    /// The same, but by counting the tensors of its role, of which a layer with experts has several.
    CountedInFirst(u64),
    /// In neither the first eighth of the layers nor the last.
    Middle,
    /// In the first or last eighth of the layers, or in every third one between.
    Boosted,
    /// At least this many query heads share a key head.
    SharedHeads(u64),
    /// The model has exactly this many experts.
    Experts(u64),
    ExpertsFrom(u64),
    Class70B,
    /// There is an importance matrix, a probe or calibration.
    Measured,
    Architecture(&'static str),
    NameHas(&'static [&'static str]),
    /// Its rows are whole blocks of so many weights.
    RowsOfWhole(u64),
    Not(&'static Condition),
}

/// What the rules ask about a model.
pub struct ModelFacts {
    pub architecture: String,
    /// With no output matrix, the embedding serves as one.
    tied: bool,
    measured: bool,
    layers: u64,
    heads: u64,
    key_heads: u64,
    experts: u64,
    value_tensors: u64,
}

/// Where a tensor stands among those of its role.
#[derive(Clone, Copy)]
pub struct Position {
    index: u64,
    of: u64,
    earlier: u64,
}

impl ModelFacts {
    pub fn new<'a>(metadata: &Metadata, tensors: impl Iterator<Item = &'a Tensor> + Clone, measured: bool) -> Self {
        let architecture = metadata.architecture();
        // A count may be an array with an entry for each layer.
        let number = |key: &str| match metadata.get(&format!("{architecture}.{key}"))? {
            Value::Array(by_layer) => by_layer.iter().next()?.as_u64(),
            value => value.as_u64(),
        };
        let names = || tensors.clone().map(Tensor::name);
        let heads = number("attention.head_count").unwrap_or(0);
        Self {
            architecture: architecture.to_owned(),
            tied: !names().any(|name| Role::from_name(&name) == Role::Output),
            measured,
            layers: number("block_count").unwrap_or_else(|| numbered_layers(names())),
            heads,
            key_heads: number("attention.head_count_kv").unwrap_or(heads),
            experts: number("expert_count").unwrap_or(0),
            value_tensors: names().filter(|name| Role::from_name(name) == Role::Value).count() as u64,
        }
    }

    pub fn role(&self, name: &str) -> Role {
        Role::in_model(name, self.tied)
    }

    /// The position of a tensor that comes after `earlier` others of its role.
    pub fn position(&self, name: &str, role: Role, earlier: u64) -> Position {
        let (index, of) = match role {
            Role::Value => (earlier, self.value_tensors),
            // With experts, a layer has several tensors of one role.
            _ if self.experts > 1 => (layer_of(name).unwrap_or(earlier), self.layers),
            _ => (earlier, self.layers),
        };
        Position { index, of, earlier }
    }

    /// The type that the first of `rules` to hold gives a tensor.
    pub fn first_match(
        &self,
        mut rules: impl Iterator<Item = &'static Rule>,
        tensor: &Tensor,
        role: Role,
        position: Position,
    ) -> Option<&'static Format> {
        let applies = |rule: &&Rule| {
            rule.role.is_none_or(|wanted| wanted == role)
                && rule.when.iter().all(|condition| self.holds(condition, tensor, position))
        };
        rules.find(applies).map(|rule| rule.format)
    }

    fn holds(&self, condition: &Condition, tensor: &Tensor, position: Position) -> bool {
        let Position { index, of, earlier } = position;
        match *condition {
            Condition::Before(count) => index < count,
            Condition::InFirst(parts) => index < of / parts,
            Condition::CountedInFirst(parts) => earlier < of / parts,
            Condition::Middle => (of / 8..of.saturating_mul(7) / 8).contains(&index),
            Condition::Boosted => index < of / 8 || index >= of.saturating_mul(7) / 8 || (index - of / 8) % 3 == 2,
            Condition::SharedHeads(least) => self.heads.checked_div(self.key_heads).unwrap_or(0) >= least,
            Condition::Experts(count) => self.experts == count,
            Condition::ExpertsFrom(least) => self.experts >= least,
            Condition::Class70B => match (self.architecture.as_str(), self.layers) {
                ("qwen2" | "deci" | "olmo", 80) | ("jais2", 68) => true,
                ("llama", 80) => self.heads != self.key_heads && self.experts != 8,
                _ => false,
            },
            Condition::Measured => self.measured,
            Condition::Architecture(name) => self.architecture == name,
            Condition::NameHas(parts) => parts.iter().any(|part| tensor.name().contains(part)),
            Condition::RowsOfWhole(block) => tensor.row_length().is_multiple_of(block),
            Condition::Not(inner) => !self.holds(inner, tensor, position),
        }
    }
}

//! A manifest as it is written. An unknown key is an error, so that a typo cannot weaken a check.

use std::collections::BTreeMap;
use std::mem::take;
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, de};

use super::formats::FormatEntry;
use super::variables::Expression;
use crate::format::Format;
use crate::ops::{Feature, InputPrecision, Op, Precision};
use crate::runner::rules::{Rule, Rules, one_or_several, ops};

/// Every key has a default, so that a file of shared settings is one too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Option<String>,
    /// A file in the same folder, whose keys it has unless it gives its own.
    pub extends: Option<String>,
    /// In place of a shader, a harness.
    pub command: Option<Vec<String>>,
    /// Run before the shader is read.
    pub build: Option<Vec<String>>,
    #[serde(default, rename = "op", deserialize_with = "ops")]
    pub ops: Vec<Op>,
    #[serde(default, deserialize_with = "one_or_several")]
    pub format: Vec<FormatEntry>,
    /// Those that values may have besides the keys' own.
    #[serde(default, deserialize_with = "one_or_several")]
    pub value_format: Vec<FormatEntry>,
    #[serde(default, deserialize_with = "precision")]
    pub precision: Option<Precision>,
    #[serde(default, deserialize_with = "activations")]
    pub activations: Option<InputPrecision>,
    pub padding: Option<Padding>,
    /// Whether the key heads of one token always lie together.
    #[serde(default)]
    pub interleaved_heads: bool,
    /// The bytes of each, by its name.
    #[serde(default)]
    pub scratch: BTreeMap<String, Expression>,
    #[serde(default)]
    pub shapes: Shapes,
    /// Whether the kernel's runtime makes reading outside a buffer safe, and the kernel relies on that.
    #[serde(default)]
    pub robust_reads: bool,
    /// The narrowest subgroup that the kernel is meant for.
    #[serde(default)]
    pub min_subgroup_size: u32,
    pub max_subgroup_size: Option<u32>,
    /// Whether its runtime clears workgroup memory, as WebGPU does by default, and the kernel relies on that.
    #[serde(default)]
    pub zeroed_workgroup_memory: bool,
    /// Beside those that a shader's bindings and parameters show.
    #[serde(default, deserialize_with = "features")]
    pub features: Vec<Feature>,
    #[serde(default, deserialize_with = "one_or_several")]
    skip: Vec<Rule>,
    #[serde(default, deserialize_with = "one_or_several")]
    expect_fail: Vec<Rule>,

    // These are those of a `Step`. serde cannot flatten one here and still refuse unknown keys.
    shader: Option<String>,
    entry: Option<String>,
    #[serde(default, deserialize_with = "one_or_several")]
    include: Vec<String>,
    #[serde(default)]
    defines: BTreeMap<String, Define>,
    #[serde(default)]
    constants: BTreeMap<String, Expression>,
    #[serde(default)]
    bindings: Vec<Binding>,
    #[serde(default)]
    params: Vec<Expression>,
    #[serde(default, deserialize_with = "one_or_several")]
    workgroups: Vec<Expression>,
    #[serde(default, deserialize_with = "dispatch")]
    dispatch: Option<Dispatch>,

    /// Once it is completed, each has the keys that it inherits, and a manifest that names no pass has one.
    #[serde(default, rename = "pass")]
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub formats: Vec<&'static Format>,
    #[serde(skip)]
    pub value_formats: Vec<&'static Format>,
    #[serde(skip)]
    pub rules: Rules,
}

/// A `[[pass]]`: one shader, and how it is called.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Relative to the manifest. Its extension tells the language.
    pub shader: Option<String>,
    pub entry: Option<String>,
    #[serde(deserialize_with = "one_or_several")]
    pub include: Vec<String>,
    pub defines: BTreeMap<String, Define>,
    /// Values for WGSL `override` constants, and for specialization constants.
    pub constants: BTreeMap<String, Expression>,
    pub bindings: Vec<Binding>,
    pub params: Vec<Expression>,
    #[serde(deserialize_with = "one_or_several")]
    pub workgroups: Vec<Expression>,
    #[serde(deserialize_with = "dispatch")]
    pub dispatch: Option<Dispatch>,
    /// It is left out where this is false.
    pub when: Option<Expression>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Define {
    Undefined,
    Text(String),
    Computed(Computed),
}

/// With no `expr` it is 1, and where `when` is false it is undefined.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Computed {
    pub expr: Option<Expression>,
    pub when: Option<Expression>,
}

impl TryFrom<toml::Value> for Define {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::Boolean(false) => Ok(Self::Undefined),
            toml::Value::Boolean(true) => Ok(Self::Text("1".into())),
            toml::Value::String(text) => Ok(Self::Text(text)),
            toml::Value::Table(table) => table.try_into().map(Self::Computed).map_err(|error| error.message().into()),
            number => Ok(Self::Text(number.to_string())),
        }
    }
}

impl Manifest {
    /// Hands the keys at the top down to the passes.
    pub fn complete(&mut self) {
        fn or_else<T: Clone>(own: Vec<T>, shared: &[T]) -> Vec<T> {
            if own.is_empty() { shared.to_vec() } else { own }
        }
        let inherit = |step: Step| Step {
            shader: step.shader.or(self.shader.clone()),
            entry: step.entry.or(self.entry.clone()),
            include: or_else(step.include, &self.include),
            defines: self.defines.clone().into_iter().chain(step.defines).collect(),
            constants: self.constants.clone().into_iter().chain(step.constants).collect(),
            bindings: or_else(step.bindings, &self.bindings),
            params: or_else(step.params, &self.params),
            workgroups: or_else(step.workgroups, &self.workgroups),
            dispatch: step.dispatch.or(self.dispatch),
            when: step.when,
        };
        let written = if self.steps.is_empty() { vec![Step::default()] } else { take(&mut self.steps) };
        self.steps = written.into_iter().map(inherit).collect();
        self.rules = Rules { skip: take(&mut self.skip), expect_fail: take(&mut self.expect_fail) };
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.steps.iter().flat_map(|step| &step.bindings)
    }

    pub fn binds(&self, contents: Contents) -> bool {
        self.bindings().any(|binding| binding.holds == contents)
    }

    pub fn has_dispatch_per_token(&self) -> bool {
        self.steps.iter().any(Step::is_per_token)
    }
}

impl Step {
    pub fn is_per_token(&self) -> bool {
        self.dispatch == Some(Dispatch::PerToken)
    }

    /// All that tell it something of a problem.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let computed = self
            .defines
            .values()
            .filter_map(|it| if let Define::Computed(it) = it { Some(it) } else { None })
            .flat_map(|it| it.expr.iter().chain(&it.when));
        self.params.iter().chain(&self.workgroups).chain(self.constants.values()).chain(computed).chain(&self.when)
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    #[serde(default)]
    pub group: u32,
    pub binding: u32,
    #[serde(deserialize_with = "in_any_case")]
    pub holds: Contents,
    /// Of a scratch buffer.
    pub name: Option<String>,
    /// Of a table.
    pub file: Option<String>,
    /// For weights: from and to which byte of every block, for each plane in turn.
    #[serde(default)]
    pub bytes: Vec<[usize; 2]>,
    /// Or a command that rearranges them.
    pub repack: Option<Vec<String>>,
}

impl Binding {
    pub fn is_repacked(&self) -> bool {
        !self.bytes.is_empty() || self.repack.is_some()
    }

    /// Which buffer of weights it holds, if any.
    pub fn matrix(&self) -> Option<usize> {
        match self.holds {
            Contents::Weights | Contents::Gate => Some(0),
            Contents::Up | Contents::Values => Some(1),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contents {
    #[serde(alias = "keys")]
    Weights,
    Gate,
    Up,
    #[serde(alias = "query")]
    Input,
    #[serde(alias = "rotated_query")]
    RotatedInput,
    #[serde(alias = "query_f16")]
    InputF16,
    #[serde(rename = "input_q8_1")]
    InputQ8_1,
    Values,
    Indices,
    #[serde(rename = "indices_i64")]
    IndicesI64,
    Mask,
    Sinks,
    #[serde(alias = "cache")]
    Output,
    Params,
    Scratch,
    Table,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    Once,
    #[serde(alias = "per_head")]
    PerToken,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Padding {
    pub after: u8,
    pub bytes: u8,
}

/// An empty list allows any value.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shapes {
    #[serde(alias = "keys", deserialize_with = "one_or_several")]
    pub rows: Vec<NonZeroU32>,
    #[serde(alias = "head_size", deserialize_with = "one_or_several")]
    pub cols: Vec<NonZeroU32>,
    #[serde(alias = "heads", deserialize_with = "one_or_several")]
    pub tokens: Vec<NonZeroU32>,
    pub when: Option<Expression>,
}

fn in_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    T::deserialize(de::value::StringDeserializer::new(crate::base::names::normalise(&String::deserialize(input)?)))
}

fn dispatch<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Dispatch>, D::Error> {
    in_any_case(input).map(Some)
}

fn features<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Feature>, D::Error> {
    let names: Vec<String> = one_or_several(input)?;
    names.into_iter().map(|name| in_any_case(de::value::StringDeserializer::new(name))).collect()
}

fn precision<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Precision>, D::Error> {
    Precision::by_name(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
}

fn activations<'de, D: Deserializer<'de>>(input: D) -> Result<Option<InputPrecision>, D::Error> {
    InputPrecision::by_name(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
}

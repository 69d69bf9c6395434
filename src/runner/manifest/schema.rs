//! A manifest as it is written. An unknown key is an error, so that a typo cannot weaken a check.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, de};

use super::variables::Expression;
use crate::format::Format;
use crate::ops::{Feature, InputPrecision, Op, Precision};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Option<String>,
    /// Relative to the manifest. Its extension tells the language.
    pub shader: Option<String>,
    /// In place of a shader, a harness.
    pub command: Option<Vec<String>>,
    /// Run before the shader is read.
    pub build: Option<Vec<String>>,
    #[serde(default, deserialize_with = "one_or_several")]
    pub include: Vec<String>,
    #[serde(default)]
    pub defines: BTreeMap<String, toml::Value>,
    pub entry: Option<String>,
    #[serde(rename = "op", deserialize_with = "ops")]
    pub ops: Vec<Op>,
    #[serde(rename = "format", deserialize_with = "formats")]
    pub formats: Vec<&'static Format>,
    /// Those that values may have besides the keys' own.
    #[serde(default, rename = "value_format", deserialize_with = "formats")]
    pub value_formats: Vec<&'static Format>,
    #[serde(default, deserialize_with = "precision")]
    pub precision: Option<Precision>,
    #[serde(default, deserialize_with = "activations")]
    pub activations: Option<InputPrecision>,
    #[serde(default)]
    pub bindings: Vec<Binding>,
    #[serde(default)]
    pub params: Vec<Expression>,
    #[serde(default, deserialize_with = "one_or_several")]
    pub workgroups: Vec<Expression>,
    #[serde(default, deserialize_with = "in_any_case")]
    pub dispatch: Dispatch,
    pub padding: Option<Padding>,
    /// Values for WGSL `override` constants, and for specialization constants.
    #[serde(default)]
    pub constants: BTreeMap<String, f64>,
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
    pub skip: Vec<Rule>,
    #[serde(default, deserialize_with = "one_or_several")]
    pub expect_fail: Vec<Rule>,
}

/// Some cases, and why. An empty list stands for all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default, rename = "op", deserialize_with = "ops")]
    pub ops: Vec<Op>,
    #[serde(default, rename = "format", deserialize_with = "formats")]
    pub formats: Vec<&'static Format>,
    #[serde(default, rename = "case", deserialize_with = "one_or_several")]
    pub cases: Vec<String>,
    pub reason: String,
}

impl Manifest {
    pub fn binds(&self, contents: Contents) -> bool {
        self.bindings.iter().any(|binding| binding.holds == contents)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    #[serde(default)]
    pub group: u32,
    pub binding: u32,
    #[serde(deserialize_with = "in_any_case")]
    pub holds: Contents,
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
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    #[default]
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

fn ops<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Op>, D::Error> {
    let names: Vec<String> = one_or_several(input)?;
    names.iter().map(|name| Op::by_name(name).map_err(de::Error::custom)).collect()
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

fn formats<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<&'static Format>, D::Error> {
    let names: Vec<String> = one_or_several(input)?;
    names.iter().map(|name| Format::by_name(name).map_err(de::Error::custom)).collect()
}

fn one_or_several<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(input)? {
        toml::Value::Array(values) => values,
        one => vec![one],
    };
    values.into_iter().map(|value| T::deserialize(value).map_err(|error| de::Error::custom(error.message()))).collect()
}

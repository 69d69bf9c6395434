//! A manifest as it is written. An unknown key is an error, so that a typo cannot weaken a check.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use super::expression::Expression;
use crate::format::Format;
use crate::gpu::{Activations, Op};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Option<String>,
    /// Relative to the manifest. Its extension tells the language.
    pub shader: PathBuf,
    pub entry: Option<String>,
    #[serde(deserialize_with = "op")]
    pub op: Op,
    #[serde(rename = "format", deserialize_with = "formats")]
    pub formats: Vec<&'static Format>,
    #[serde(default, deserialize_with = "activations")]
    pub activations: Option<Activations>,
    pub bindings: Vec<Binding>,
    #[serde(default)]
    pub params: Vec<Expression>,
    #[serde(deserialize_with = "one_or_several")]
    pub workgroups: Vec<Expression>,
    #[serde(default, deserialize_with = "in_any_case")]
    pub dispatch: Dispatch,
    pub padding: Option<Padding>,
    /// Values for WGSL `override` constants.
    #[serde(default)]
    pub constants: BTreeMap<String, f64>,
    #[serde(default)]
    pub shapes: Shapes,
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
    T::deserialize(de::value::StringDeserializer::new(crate::names::normalise(&String::deserialize(input)?)))
}

fn op<'de, D: Deserializer<'de>>(input: D) -> Result<Op, D::Error> {
    Op::by_name(&String::deserialize(input)?).map_err(de::Error::custom)
}

fn activations<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Activations>, D::Error> {
    Activations::by_name(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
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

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
    pub workgroups: Vec<Expression>,
    #[serde(default)]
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
    #[serde(alias = "keys")]
    pub rows: Vec<NonZeroU32>,
    #[serde(alias = "head_size")]
    pub cols: Vec<NonZeroU32>,
    #[serde(alias = "heads")]
    pub tokens: Vec<NonZeroU32>,
    pub when: Option<Expression>,
}

fn op<'de, D: Deserializer<'de>>(input: D) -> Result<Op, D::Error> {
    Op::by_name(&String::deserialize(input)?).map_err(de::Error::custom)
}

fn activations<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Activations>, D::Error> {
    Activations::by_name(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
}

fn formats<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<&'static Format>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a format's name, or a list of them")]
    enum Names {
        One(String),
        Several(Vec<String>),
    }
    let names = match Names::deserialize(input)? {
        Names::One(name) => vec![name],
        Names::Several(names) => names,
    };
    names.iter().map(|name| Format::by_name(name).map_err(de::Error::custom)).collect()
}

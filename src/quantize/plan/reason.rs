//! Why a tensor has its type.

use std::fmt;
use std::sync::Arc;

use super::rules::TypeRule;
use crate::arch::Role;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// llama-quantize never converts it, for this cause.
    Kept(&'static str),
    Override(TypeOverride),
    Rule(TypeRule),
    Mix {
        preset: &'static str,
        role: Role,
    },
    BaseType,
    /// The runtime for the base type cannot look rows up in it.
    ReadByRow,
    Copied,
    /// The name of another model's file.
    Like(Arc<str>),
    /// The reason that a saved plan gives.
    Saved(String),
    SizeTarget,
    /// Within the size of this preset.
    Chosen(&'static str),
    /// The recipe's own type would harm this model.
    Safeguard(Safeguard),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    InputRounding,
    Outliers,
    NoTensorScale,
    OffGrid,
    Sinks,
}

/// An option that sets the type of one particular tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeOverride {
    Embedding,
    Output,
    LeaveOutput,
}

impl Reason {
    /// Whether the recipe chose the type, so that another recipe may choose another.
    pub fn is_by_recipe(&self) -> bool {
        !matches!(self, Self::Kept(_) | Self::Override(_) | Self::Rule(_))
    }
}

/// Reports and saved plans have these words, and users' scripts read them. An option goes by llama-quantize's flag.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept(cause) => write!(f, "kept: {cause}"),
            Self::Override(TypeOverride::Embedding) => f.write_str("--token-embedding-type"),
            Self::Override(TypeOverride::Output) => f.write_str("--output-tensor-type"),
            Self::Override(TypeOverride::LeaveOutput) => f.write_str("--leave-output-tensor"),
            Self::Rule(rule) => write!(f, "--tensor-type {rule}"),
            Self::Mix { preset, role } => write!(f, "{preset} mix: {}", role.describe()),
            Self::BaseType => f.write_str("base type"),
            Self::ReadByRow => f.write_str("a table read by row is never q4_polar"),
            Self::Copied => f.write_str("copied"),
            Self::Like(file) => write!(f, "as in {file}"),
            Self::Saved(reason) => write!(f, "saved plan: {reason}"),
            Self::SizeTarget => f.write_str("size target"),
            Self::Chosen(preset) => write!(f, "chosen for the size of {preset}"),
            Self::Safeguard(safeguard) => f.write_str(match safeguard {
                Safeguard::InputRounding => "its huge inputs survive rounding in blocks of 32",
                Safeguard::Outliers => "it has huge inputs, and is not equalized",
                Safeguard::NoTensorScale => "its weights need a tensor scale, which it cannot have",
                Safeguard::OffGrid => "it is not binary or ternary",
                Safeguard::Sinks => "attention sinks depend on it",
            }),
        }
    }
}

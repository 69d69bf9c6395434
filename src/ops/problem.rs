//! What a kernel is asked to compute.

use serde::{Deserialize, Serialize};

use crate::format::{Format, UnknownName};
use crate::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Dequant,
    Matvec,
    Swiglu,
    Scores,
    Matmul,
    Experts,
    GetRows,
    Attention,
}

impl Op {
    pub const ALL: [Self; 8] = {
        use Op::*;
        [Dequant, Matvec, Swiglu, Scores, Matmul, Experts, GetRows, Attention]
    };

    pub fn name(self) -> &'static str {
        ["dequant", "matvec", "swiglu", "scores", "matmul", "experts", "get_rows", "attention"][self as usize]
    }

    /// `matvec`, or `matvec int8`.
    pub fn label(self, activations: InputPrecision) -> String {
        match activations {
            InputPrecision::F32 => self.name().to_owned(),
            rounded => format!("{} {}", self.name(), rounded.name()),
        }
    }

    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("op", name, Self::ALL.map(|op| (op.name(), op)))
    }
}

/// What a product multiplies the weights by. Inputs are always given as f32, and the kernel rounds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputPrecision {
    F32,
    Int8,
    /// The weights are rounded too, as matrix cores need.
    F16,
}

impl InputPrecision {
    pub const ALL: [Self; 3] = [Self::F32, Self::Int8, Self::F16];

    pub fn name(self) -> &'static str {
        ["f32", "int8", "f16"][self as usize]
    }

    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("kind of activations", name, Self::ALL.map(|kind| (kind.name(), kind)))
    }
}

/// A size that an op does not have is 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    pub op: Op,
    pub format: &'static Format,
    pub activations: InputPrecision,
    /// Of each matrix. In a cache, the number of keys.
    pub rows: usize,
    /// In a cache, the head size.
    pub cols: usize,
    /// `scores` has one token, and keeps its number of query heads here.
    pub tokens: usize,
    /// A gate and an up matrix are two; otherwise the number of experts, or of key heads.
    pub matrices: usize,
    /// The experts that each token uses, or the query heads that it has.
    pub per_token: usize,
    /// With this there are as many matrices again, of values.
    pub value_format: Option<&'static Format>,
    pub layout: Layout,
    /// Limits below the adapter's own, to reach with little data the paths that large tensors take.
    pub lowered_limits: Option<Limits>,
}

/// How the rows lie in their buffer. The default is dense, from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    /// Bytes before the first row.
    pub offset: usize,
    /// Whether the key heads of one token lie together, followed by a gap, as in a real cache.
    pub interleaved: bool,
}

/// The limits that decide how work is split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub binding_bytes: usize,
    pub groups_per_dimension: u32,
}

impl Problem {
    /// One matrix and one token. [`Operation::problem`](super::Operation::problem) adds what an op needs beyond that.
    pub fn new(op: Op, format: &'static Format, rows: usize, cols: usize) -> Self {
        Self {
            op,
            format,
            activations: InputPrecision::F32,
            rows,
            cols,
            tokens: 1,
            matrices: 1,
            per_token: 1,
            value_format: None,
            layout: Layout::default(),
            lowered_limits: None,
        }
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.format, self.op.label(self.activations))
    }

    /// That of the weights or keys, then that of the values if there are any.
    pub fn formats(&self) -> impl Iterator<Item = &'static Format> + use<> {
        [self.format].into_iter().chain(self.value_format)
    }

    pub fn has_whole_blocks(&self) -> bool {
        self.formats().all(|format| format.fits_row(self.cols as u64))
    }

    pub fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.cols)
    }

    pub fn weight_bytes(&self) -> usize {
        self.formats().map(|format| self.matrices * self.rows * format.bytes_for(self.cols)).sum()
    }

    /// Whether one upload of weights serves both.
    pub fn has_same_weights(&self, other: &Self) -> bool {
        Self { tokens: other.tokens, activations: other.activations, ..*self } == *other
    }
}

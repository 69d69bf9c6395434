//! What a kernel is asked to compute.

use serde::{Deserialize, Serialize};

use super::Limits;
use crate::format::{Format, UnknownName};
use crate::names;
use crate::text::plural;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Dequant,
    Matvec,
    Swiglu,
    Scores,
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Dequant, Self::Matvec, Self::Swiglu, Self::Scores];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dequant => "dequant",
            Self::Matvec => "matvec",
            Self::Swiglu => "swiglu",
            Self::Scores => "scores",
        }
    }

    /// `matvec`, or `matvec int8`.
    pub fn label(self, activations: Activations) -> String {
        match activations {
            Activations::F32 => self.name().to_owned(),
            Activations::Int8 => format!("{} int8", self.name()),
        }
    }

    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("op", name, Self::ALL.map(|op| (op.name(), op)))
    }
}

/// What a product multiplies the weights by. Inputs are always given as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activations {
    F32,
    /// The inputs rounded to int8, by the kernel.
    Int8,
}

impl Activations {
    pub const ALL: [Self; 2] = [Self::F32, Self::Int8];

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Int8 => "int8",
        }
    }

    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("kind of activations", name, Self::ALL.map(|kind| (kind.name(), kind)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    pub op: Op,
    pub format: &'static Format,
    pub activations: Activations,
    /// For `scores`, the number of keys.
    pub rows: usize,
    /// For `scores`, the head size.
    pub cols: usize,
    /// For `scores`, the number of query heads.
    pub tokens: usize,
    /// For `scores`; it divides `tokens`.
    pub key_heads: usize,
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

impl Problem {
    pub fn new(op: Op, format: &'static Format, rows: usize, cols: usize) -> Self {
        let (activations, layout) = (Activations::F32, Layout::default());
        Self { op, format, activations, rows, cols, tokens: 1, key_heads: 1, layout, lowered_limits: None }
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.format, self.op.label(self.activations))
    }

    pub fn describe_shape(&self) -> String {
        let Self { rows, cols, tokens, key_heads, layout, .. } = *self;
        let mut text = match self.op {
            Op::Dequant => format!("{} of {cols}", plural(rows, "row")),
            Op::Matvec | Op::Swiglu => format!("{} of {cols}, {}", plural(rows, "row"), plural(tokens, "token")),
            Op::Scores => format!(
                "{} of {cols}, {} on {}",
                plural(rows, "key"),
                plural(tokens, "query head"),
                plural(key_heads, "key head")
            ),
        };
        if layout.interleaved {
            text += ", interleaved";
        }
        if layout.offset > 0 {
            text += &format!(", from byte {}", layout.offset);
        }
        text
    }

    /// One matrix; or a gate and an up matrix; or one for each key head.
    pub fn matrices(&self) -> usize {
        match self.op {
            Op::Dequant | Op::Matvec => 1,
            Op::Swiglu => 2,
            Op::Scores => self.key_heads,
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.cols)
    }

    pub fn weight_bytes(&self) -> usize {
        self.matrices() * self.rows * self.row_bytes()
    }

    /// `dequant` writes `[row][column]`; the other ops write `[token][row]`.
    pub fn outputs_per_row(&self) -> usize {
        if self.op == Op::Dequant { self.cols } else { self.tokens }
    }

    /// The key head that a query head attends to.
    pub fn key_head_of(&self, head: usize) -> usize {
        head / (self.tokens / self.key_heads)
    }
}

/// The blocks of a problem's matrices. Rows repeat after `distinct_rows`, which makes a large
/// problem as quick to set up and to check as a small one.
#[derive(Clone)]
pub struct Weights {
    pub matrices: Vec<Vec<u8>>,
    pub distinct_rows: usize,
}

impl Weights {
    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        let row_bytes = self.matrices[matrix].len() / self.distinct_rows;
        &self.matrices[matrix][row % self.distinct_rows * row_bytes..][..row_bytes]
    }
}

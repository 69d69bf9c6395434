//! What a kernel is asked to compute.

use serde::{Deserialize, Serialize};

use super::shape::{Op, OpShape};
use crate::base::names;
use crate::format::{Format, UnknownName};

impl Op {
    /// `matvec`, or `matvec int8`.
    pub fn label(self, activations: InputPrecision) -> String {
        match activations {
            InputPrecision::F32 => self.name().to_owned(),
            rounded => format!("{} {}", self.name(), rounded.name()),
        }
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    pub shape: OpShape,
    /// Of each matrix.
    pub format: &'static Format,
    pub rows: usize,
    pub cols: usize,
    pub activations: InputPrecision,
    pub layout: Layout,
    /// Limits below the adapter's own, to reach with little data the paths that large tensors take.
    pub lowered_limits: Option<Limits>,
}

/// How the operands lie in their buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// Bytes before the first row.
    pub offset: usize,
    /// Whether the key heads of one token lie together, as in a real cache.
    pub interleaved: bool,
    /// Whether a gap follows each row, or each token's heads.
    pub row_gap: bool,
    /// Of the input, the output, the indices and the mask.
    pub views: [Spacing; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spacing {
    Dense,
    /// A gap follows each line.
    Gaps,
    /// One comes before the first line too.
    GapsAndOffset,
}

impl Layout {
    /// Dense, from so many bytes in.
    pub const fn at(offset: usize) -> Self {
        Self { offset, interleaved: false, row_gap: false, views: [Spacing::Dense; 4] }
    }

    /// As a runtime's view of a cache.
    pub const fn of_cache(self) -> Self {
        Self { interleaved: true, row_gap: true, ..self }
    }
}

/// The limits that decide how work is split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub binding_bytes: usize,
    pub groups_per_dimension: u32,
}

impl Problem {
    /// In f32, and dense.
    pub fn new(shape: impl Into<OpShape>, format: &'static Format, rows: usize, cols: usize) -> Self {
        let (activations, layout) = (InputPrecision::F32, Layout::at(0));
        Self { shape: shape.into(), format, rows, cols, activations, layout, lowered_limits: None }
    }

    pub fn with(self, shape: impl Into<OpShape>) -> Self {
        Self { shape: shape.into(), ..self }
    }

    pub fn op(&self) -> Op {
        self.shape.op()
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.format, self.op().label(self.activations))
    }

    pub fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.cols)
    }
}

//! What kernels compute: a file for each op, with its operands, its right answer, its cases and its shapes to time.
//!
//! Only a runner, which has to choose its own code for an op, matches on which one it is.

mod attention;
mod blocks;
pub mod cases;
pub mod data;
mod dequant;
mod experts;
mod get_rows;
pub mod layout;
mod matmul;
mod matvec;
mod operation;
pub mod output;
mod precision;
mod problem;
pub mod reference;
mod scores;
mod set_rows;
pub mod shape;
mod swiglu;
pub mod views;

pub use matvec::is_common;
pub use operation::{InModel, Operation, Place};
pub use precision::{Precision, Tolerance};
pub use problem::{InputPrecision, Layout, Limits, Problem, Spacing};
pub use shape::{Counts, Feature, Op, OpShape};

use crate::format::Format;

pub const MOST_FLOATS: usize = 1 << 26;
const MOST_HEAD_SIZE: usize = 1024;

impl OpShape {
    pub fn operation(&self) -> &dyn Operation {
        match self {
            Self::Dequant(shape) => shape,
            Self::Matvec(shape) => shape,
            Self::Swiglu(shape) => shape,
            Self::Scores(shape) => shape,
            Self::Matmul(shape) => shape,
            Self::Experts(shape) => shape,
            Self::GetRows(shape) => shape,
            Self::Attention(shape) => shape,
            Self::SetRows(shape) => shape,
        }
    }
}

impl Op {
    /// For what does not depend on the shape.
    pub fn operation(self) -> &'static dyn Operation {
        self.base_shape().operation()
    }

    /// With the shape that its cases start from. Any values have the keys' format.
    pub fn problem(self, format: &'static Format, rows: usize, cols: usize) -> Problem {
        let base = self.operation();
        Problem::new(base.with_counts(Counts { value_format: Some(format), ..base.counts() }), format, rows, cols)
    }
}

impl Problem {
    pub fn operation(&self) -> &dyn Operation {
        self.shape.operation()
    }

    pub fn counts(&self) -> Counts {
        self.operation().counts()
    }

    pub fn with_counts(self, counts: Counts) -> Self {
        self.with(self.operation().with_counts(counts))
    }

    pub fn with_batch(self, batch: usize) -> Self {
        self.with_counts(Counts { batch, ..self.counts() })
    }

    /// That of the weights or keys, then that of the values if there are any.
    pub fn formats(&self) -> impl Iterator<Item = &'static Format> + use<> {
        [self.format].into_iter().chain(self.counts().value_format)
    }

    /// Of a row of values, or of any other row if there are none.
    pub fn value_cols(&self) -> usize {
        self.operation().value_size().unwrap_or(self.cols)
    }

    /// Each of [`Problem::formats`], with the length of its rows.
    pub fn row_types(&self) -> impl Iterator<Item = (&'static Format, usize)> + use<> {
        self.formats().zip([self.cols, self.value_cols()])
    }

    /// That of each matrix. Those of values follow those of keys.
    pub fn matrix_types(&self) -> impl Iterator<Item = (&'static Format, usize)> + use<> {
        let matrices = self.counts().matrices;
        self.row_types().flat_map(move |row_type| std::iter::repeat_n(row_type, matrices))
    }

    pub fn has_whole_blocks(&self) -> bool {
        self.row_types().all(|(format, cols)| format.fits_row(cols as u64))
    }

    pub fn weight_bytes(&self) -> usize {
        self.row_types().map(|(format, cols)| self.counts().matrices * self.rows * format.bytes_for(cols)).sum()
    }

    /// About how many products one set of inputs takes, or how many weights it decodes.
    pub fn work(&self) -> usize {
        let counts = self.counts();
        self.rows * self.row_types().map(|(_, cols)| cols).sum::<usize>() * counts.batch * counts.lines_each
    }

    /// Whether one upload of weights serves both.
    pub fn has_same_weights(&self, other: &Self) -> bool {
        Self { activations: other.activations, ..self.with_batch(other.counts().batch) } == *other
    }

    pub fn describe_shape(&self) -> String {
        let mut text = self.operation().describe(self);
        if self.layout.interleaved {
            text += ", interleaved";
        }
        if self.layout.views != Layout::at(0).views {
            text += ", with gaps between lines";
        }
        if self.layout.offset > 0 {
            text += &format!(", from byte {}", self.layout.offset);
        }
        text
    }

    /// Whether its inputs and its right answers fit in a gigabyte or so, and its weights and results in a few. Where rows
    /// repeat, so do their answers.
    pub fn is_within_limits(&self) -> bool {
        const MOST_WEIGHT_BYTES: usize = 1 << 33;
        const MOST_RESULTS: usize = 1 << 29;
        self.counts().batch <= self.operation().most_tokens()
            && self.weight_bytes() <= MOST_WEIGHT_BYTES
            && self.output_floats() <= MOST_RESULTS
            && self.input_floats() <= MOST_FLOATS
            && (self.operation().row_axis().is_some() || self.output_floats() <= MOST_FLOATS)
            && (self.counts().value_format.is_none() || self.cols.max(self.value_cols()) <= MOST_HEAD_SIZE)
            && (!self.operation().writes_cache() || self.counts().batch <= self.rows)
            && self.operation().mask_values(self) <= MOST_FLOATS
    }

    /// The floats in one set of inputs.
    pub fn input_floats(&self) -> usize {
        self.operation().input_vectors() * self.cols
    }

    /// The floats that one set of inputs gives.
    pub fn output_floats(&self) -> usize {
        let (lines, width) = self.operation().output_shape(self);
        lines * width
    }
}

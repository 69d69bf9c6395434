//! What kernels compute: a file for each op, with its operands, its right answer, its cases and its shapes to time.
//!
//! Only a runner, which has to choose its own code for an op, matches on which one it is.

mod attention;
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
mod swiglu;

pub use attention::mask;
pub use operation::{Axis, InModel, Operation, Place};
pub use precision::{Precision, Tolerance};
pub use problem::{InputPrecision, Layout, Limits, Op, Problem};

pub const MOST_FLOATS: usize = 1 << 26;
const MOST_HEAD_SIZE: usize = 1024;

impl std::ops::Deref for Op {
    type Target = dyn Operation;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Dequant => &dequant::Dequant,
            Self::Matvec => &matvec::Matvec,
            Self::Swiglu => &swiglu::Swiglu,
            Self::Scores => &scores::Scores,
            Self::Matmul => &matmul::Matmul,
            Self::Experts => &experts::Experts,
            Self::GetRows => &get_rows::GetRows,
            Self::Attention => &attention::Attention,
        }
    }
}

impl Problem {
    pub fn describe_shape(&self) -> String {
        let mut text = self.op.describe(self);
        if self.layout.interleaved {
            text += ", interleaved";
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
        self.tokens <= self.op.most_tokens()
            && self.weight_bytes() <= MOST_WEIGHT_BYTES
            && self.output_floats() <= MOST_RESULTS
            && self.input_floats() <= MOST_FLOATS
            && (self.op.row_axis().is_some() || self.output_floats() <= MOST_FLOATS)
            && (self.value_format.is_none() || self.cols <= MOST_HEAD_SIZE)
    }

    /// The floats in one set of inputs.
    pub fn input_floats(&self) -> usize {
        self.op.input_vectors(self) * self.cols
    }

    /// The floats that one set of inputs gives.
    pub fn output_floats(&self) -> usize {
        let (lines, width) = self.op.output_shape(self);
        lines * width
    }
}

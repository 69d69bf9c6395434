//! The names that a manifest's expressions can use. `docs/kernels.md` describes them for users.

use crate::base::expression::{self, Variables};
use crate::format::{UnknownName, registry};
use crate::gpu::Part;
use crate::ops::views::Operand;
use crate::ops::{OpShape, Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    Rows,
    Cols,
    Tokens,
    Token,
    Heads,
    Experts,
    ExpertsUsed,
    KeyHeads,
    KeyHead,
    Blocks,
    BlocksPerRow,
    BlockBytes,
    BlockWeights,
    RowBytes,
    RowStride,
    MatrixStride,
    ValueRowStride,
    ValueHeadStride,
    ValueSize,
    Softcap,
    HasSinks,
    WeightOffset,
    ValueBlockBytes,
    InputOffset,
    OutputOffset,
    IndexOffset,
    MaskOffset,
    InputStride,
    OutputStride,
    IndexStride,
    MaskStride,
    Length,
    Qjl,
    MaxGroups,
}

use Variable::*;

/// Attention has words of its own for some.
#[rustfmt::skip]
const NAMES: &[(&str, Variable)] = &[
    ("rows", Rows), ("keys", Rows), ("cols", Cols), ("head_size", Cols), ("tokens", Tokens), ("heads", Heads),
    ("token", Token), ("head", Token), ("key_heads", KeyHeads), ("key_head", KeyHead),
    ("blocks", Blocks), ("blocks_per_row", BlocksPerRow), ("block_bytes", BlockBytes), ("block_weights", BlockWeights),
    ("row_bytes", RowBytes), ("row_stride", RowStride), ("matrix_stride", MatrixStride), ("head_stride", MatrixStride),
    ("weight_offset", WeightOffset), ("input_offset", InputOffset), ("output_offset", OutputOffset),
    ("index_offset", IndexOffset), ("mask_offset", MaskOffset), ("length", Length), ("value_block_bytes", ValueBlockBytes),
    ("input_stride", InputStride), ("output_stride", OutputStride), ("index_stride", IndexStride), ("mask_stride", MaskStride),
    ("experts", Experts), ("experts_used", ExpertsUsed),
    ("value_row_stride", ValueRowStride), ("value_head_stride", ValueHeadStride),
    ("value_size", ValueSize), ("softcap", Softcap), ("has_sinks", HasSinks),
    ("qjl", Qjl), ("max_groups", MaxGroups),
];

pub type Expression = expression::Expression<Variable>;

impl Variables for Variable {
    fn by_name(name: &str) -> Result<Self, UnknownName> {
        crate::base::names::find("variable", name, NAMES.iter().copied())
    }
}

impl Variable {
    /// `token` is 0 unless each token has a dispatch of its own.
    pub fn value(self, part: &Part, token: usize) -> i64 {
        let problem = &part.problem;
        let blocks_per_row = problem.cols / problem.format.block_weights();
        let counts = problem.counts();
        // Only the dispatches of `scores` each belong to one key head.
        let key_head = if let OpShape::Scores(shape) = problem.shape { shape.matrix_of(&[], token) } else { 0 };
        let start_of = |operand| {
            let view = problem.view(operand);
            view.offset + token * view.lines / counts.batch * view.stride
        };
        let value = match self {
            Rows => problem.rows,
            Cols => problem.cols,
            Tokens => counts.batch,
            Token => token,
            Heads if let OpShape::Attention(shape) = problem.shape => shape.heads,
            // The other ops have tokens or heads, under either name.
            Heads => counts.batch,
            Experts => counts.matrices,
            ExpertsUsed => counts.lines_each,
            KeyHeads if problem.operation().reads_cache() => counts.matrices,
            KeyHeads => 1,
            KeyHead => key_head,
            Blocks => problem.rows * blocks_per_row,
            BlocksPerRow => blocks_per_row,
            BlockBytes => part.strides.block,
            BlockWeights => problem.format.block_weights(),
            RowBytes => blocks_per_row * part.strides.block,
            RowStride => part.strides.row,
            MatrixStride => part.strides.matrix,
            ValueRowStride => part.value_strides.row,
            ValueHeadStride => part.value_strides.matrix,
            ValueSize => problem.value_cols(),
            Softcap if let OpShape::Attention(shape) = problem.shape => shape.softcap,
            Softcap => 0,
            HasSinks => (problem.operation().sinks() > 0).into(),
            WeightOffset => problem.layout.offset + key_head * part.strides.matrix,
            ValueBlockBytes => part.value_strides.block,
            InputOffset => start_of(Operand::Input),
            OutputOffset if problem.operation().writes_cache() => 0,
            OutputOffset => start_of(Operand::Output),
            IndexOffset => start_of(Operand::Indices),
            MaskOffset => start_of(Operand::Mask),
            InputStride => problem.view(Operand::Input).stride,
            OutputStride => problem.view(Operand::Output).stride,
            IndexStride => problem.view(Operand::Indices).stride,
            MaskStride => problem.view(Operand::Mask).stride,
            Length => part.length + token,
            Qjl => (*problem.format == registry::Q4_POLAR_QJL).into(),
            MaxGroups => part.limits.groups_per_dimension as usize,
        };
        value as i64
    }
}

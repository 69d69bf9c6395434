//! The names that a manifest's expressions can use. `docs/kernels.md` describes them for users.

use crate::format::{UnknownName, registry};
use crate::gpu::Op;
use crate::gpu::kernel::Part;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    Rows,
    Cols,
    Tokens,
    Token,
    KeyHeads,
    KeyHead,
    Blocks,
    BlocksPerRow,
    BlockBytes,
    BlockWeights,
    RowBytes,
    RowStride,
    MatrixStride,
    WeightOffset,
    InputOffset,
    OutputOffset,
    Qjl,
    MaxGroups,
}

use Variable::*;

/// Attention has words of its own for some.
#[rustfmt::skip]
const NAMES: &[(&str, Variable)] = &[
    ("rows", Rows), ("keys", Rows), ("cols", Cols), ("head_size", Cols), ("tokens", Tokens), ("heads", Tokens),
    ("token", Token), ("head", Token), ("key_heads", KeyHeads), ("key_head", KeyHead),
    ("blocks", Blocks), ("blocks_per_row", BlocksPerRow), ("block_bytes", BlockBytes), ("block_weights", BlockWeights),
    ("row_bytes", RowBytes), ("row_stride", RowStride), ("matrix_stride", MatrixStride), ("head_stride", MatrixStride),
    ("weight_offset", WeightOffset), ("input_offset", InputOffset), ("output_offset", OutputOffset),
    ("qjl", Qjl), ("max_groups", MaxGroups),
];

impl Variable {
    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        crate::names::find("variable", name, NAMES.iter().copied())
    }

    /// `token` is 0 unless each token has a dispatch of its own.
    pub fn value(self, part: &Part, token: usize) -> i64 {
        let problem = &part.problem;
        let blocks_per_row = problem.cols / problem.format.block_weights();
        let key_head = if problem.op == Op::Scores { problem.key_head_of(token) } else { 0 };
        let value = match self {
            Rows => problem.rows,
            Cols => problem.cols,
            Tokens => problem.tokens,
            Token => token,
            KeyHeads => problem.key_heads,
            KeyHead => key_head,
            Blocks => problem.rows * blocks_per_row,
            BlocksPerRow => blocks_per_row,
            BlockBytes => part.block_bytes,
            BlockWeights => problem.format.block_weights(),
            RowBytes => blocks_per_row * part.block_bytes,
            RowStride => part.row_stride,
            MatrixStride => part.matrix_stride,
            WeightOffset => problem.layout.offset + key_head * part.matrix_stride,
            InputOffset => token * part.input_stride,
            OutputOffset => token * problem.rows,
            Qjl => (*problem.format == registry::Q4_POLAR_QJL).into(),
            MaxGroups => part.limits.groups_per_dimension as usize,
        };
        value as i64
    }
}

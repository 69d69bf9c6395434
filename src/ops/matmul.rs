//! `output[token][row] = dot(row, input[token])`, for the many tokens of a prompt.

use super::cases::Cases;
use super::matvec;
use super::operation::{InModel, Operation};
use super::problem::Problem;
use super::shape::{Counts, Matmul, OpShape};
use crate::format::Format;

impl Operation for Matmul {
    fn counts(&self) -> Counts {
        Counts::of_batch(self.tokens)
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch }.into()
    }

    fn in_model(&self) -> InModel {
        InModel::EachMatrix
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(base.with(Self { tokens: 32 }));
        cases.add_every_code(base.with(Self { tokens: 32 }));
        cases.add_edges();
        cases.add_row_lengths();
        cases.add_shape("one-token", base.with(Self { tokens: 1 }));
        cases.add_shape("whole-tiles", Problem { rows: 128, cols: 256, ..base }.with(Self { tokens: 128 }));
        cases.add_shape("ragged-tiles", Problem { rows: 139, cols: 256, ..base }.with(Self { tokens: 131 }));
        cases.add_shape("many-tokens", Problem { rows: 5, ..cases.narrow(base) }.with(Self { tokens: 2053 }));
        cases.add_full_size("short-prompt", Problem { rows: 4099, cols: 14336, ..base }.with(Self { tokens: 32 }));
        cases.add_full_size("long-prompt", Problem { rows: 4096, cols: 1024, ..base }.with(Self { tokens: 512 }));
        cases.add_limits(1031, 40);
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![if is_slow { (64, 256) } else { matvec::SHAPES[1] }]
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        matvec::is_common(format)
    }

    fn bench_tokens(&self, _: &Format, _: Option<usize>) -> Vec<usize> {
        vec![32, 512]
    }

    fn flop(&self, problem: &Problem) -> Option<f64> {
        Some(2.0 * (problem.rows * problem.cols) as f64 * self.tokens as f64)
    }
}

//! `output[token][row] = dot(row, input[token])`, for the many tokens of a prompt.

use super::cases::Cases;
use super::matvec;
use super::operation::{InModel, Operation};
use super::problem::{Op, Problem};
use crate::format::Format;

pub struct Matmul;

impl Operation for Matmul {
    /// More tokens than runtimes give to their matvec kernels, and a prime.
    fn problem(&self, op: Op, format: &'static Format, rows: usize, cols: usize) -> Problem {
        Problem { tokens: 19, ..Problem::new(op, format, rows, cols) }
    }

    fn in_model(&self) -> InModel {
        InModel::EachMatrix
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(Problem { tokens: 32, ..base });
        cases.add_edges();
        cases.add_row_lengths();
        cases.add_shape("one-token", Problem { tokens: 1, ..base });
        cases.add_shape("whole-tiles", Problem { rows: 128, cols: 256, tokens: 128, ..base });
        cases.add_shape("ragged-tiles", Problem { rows: 139, cols: 256, tokens: 131, ..base });
        cases.add_full_size("short-prompt", Problem { rows: 4099, cols: 14336, tokens: 32, ..base });
        cases.add_full_size("long-prompt", Problem { rows: 4096, cols: 1024, tokens: 512, ..base });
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
        Some(2.0 * (problem.rows * problem.cols) as f64 * problem.tokens as f64)
    }
}

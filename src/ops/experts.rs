//! `output[token][slot][row] = dot(row of expert indices[token][slot], input[token])`.

use std::ops::Range;

use fastrand::Rng;

use super::cases::Cases;
use super::data::{Data, Inputs};
use super::matvec;
use super::operation::{InModel, Operation};
use super::problem::{Op, Problem};
use crate::format::Format;
use crate::text::plural;

pub struct Experts;

impl Operation for Experts {
    fn problem(&self, op: Op, format: &'static Format, rows: usize, cols: usize) -> Problem {
        Problem { matrices: 5, per_token: 2, ..Problem::new(op, format, rows, cols) }
    }

    fn describe(&self, problem: &Problem) -> String {
        let (rows, tokens) = (plural(problem.rows, "row"), plural(problem.tokens, "token"));
        format!("{} with {rows} of {}, {tokens}", self.detail(problem), problem.cols)
    }

    fn detail(&self, problem: &Problem) -> String {
        format!("{} of {}", problem.per_token, plural(problem.matrices, "expert"))
    }

    fn indices(&self, problem: &Problem) -> usize {
        problem.tokens * problem.per_token
    }

    fn index_range(&self, problem: &Problem) -> Range<usize> {
        0..problem.matrices
    }

    fn is_sound(&self, problem: &Problem) -> bool {
        problem.per_token <= problem.matrices
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.indices(problem), problem.rows)
    }

    fn matrix_of(&self, _: &Problem, indices: &[u32], line: usize) -> usize {
        indices[line] as usize
    }

    /// Experts are dealt from a pack, so a token never has one twice, and all have a turn before any has two.
    fn complete(&self, rng: &mut Rng, problem: &Problem, _: Inputs, data: &mut Data) {
        let mut pack: Vec<u32> = Vec::new();
        for set in &mut data.sets {
            for _ in 0..problem.tokens {
                if pack.len() < problem.per_token {
                    pack = (0..problem.matrices as u32).collect();
                    rng.shuffle(&mut pack);
                }
                set.indices.extend(pack.drain(..problem.per_token));
            }
        }
    }

    fn in_model(&self) -> InModel {
        InModel::StacksOfExperts
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(Problem { tokens: 8, ..base });
        cases.add_edges();
        cases.add_shape("one-block", Problem { cols: base.format.block_weights(), ..base });
        cases.add_shape("one-expert", Problem { matrices: 1, per_token: 1, ..base });
        cases.add_shape("every-expert", Problem { matrices: 4, per_token: 4, tokens: 3, ..base });
        cases.add_shape("many-experts", Problem { rows: 5, matrices: 257, per_token: 8, tokens: 33, ..base });
        cases.add_shape("many-tokens", Problem { rows: 19, tokens: 131, ..base });
        cases.add_full_size("model-experts", Problem { rows: 768, cols: 2048, matrices: 32, per_token: 8, ..base });
        cases.add_limits(139, 12);
    }

    /// Those of Qwen3-30B-A3B.
    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![if is_slow { (32, 2048) } else { (768, 2048) }]
    }

    fn bench_problem(&self, least: Problem, is_slow: bool) -> Problem {
        let fitting = ((1 << 28) / (least.rows * least.cols)).clamp(8, 128);
        Problem { matrices: if is_slow { 16 } else { fitting }, per_token: 8, ..least }
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        matvec::is_common(format)
    }

    fn bytes_moved(&self, problem: &Problem) -> usize {
        self.indices(problem).min(problem.matrices) * problem.rows * problem.row_bytes()
    }
}

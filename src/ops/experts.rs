//! `output[token][slot][row] = dot(row of expert indices[token][slot], input[token])`.

use std::ops::Range;

use fastrand::Rng;

use super::cases::Cases;
use super::data::{Blocks, Data, Inputs};
use super::matvec;
use super::operation::{InModel, Operation};
use super::problem::Problem;
use super::shape::{Counts, Experts, OpShape};
use crate::base::text::plural;
use crate::error::Result;
use crate::format::Format;

impl Operation for Experts {
    fn counts(&self) -> Counts {
        Counts { batch: self.tokens, matrices: self.experts, lines_each: self.used, value_format: None }
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch, experts: counts.matrices, used: counts.lines_each }.into()
    }

    fn describe(&self, problem: &Problem) -> String {
        let (rows, tokens) = (plural(problem.rows, "row"), plural(self.tokens, "token"));
        format!("{} with {rows} of {}, {tokens}", self.detail(problem), problem.cols)
    }

    fn detail(&self, _: &Problem) -> String {
        format!("{} of {}", self.used, plural(self.experts, "expert"))
    }

    fn indices(&self) -> usize {
        self.tokens * self.used
    }

    fn index_range(&self, _: &Problem) -> Range<usize> {
        0..self.experts
    }

    fn is_sound(&self) -> bool {
        self.used <= self.experts
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.indices(), problem.rows)
    }

    fn matrix_of(&self, indices: &[u32], line: usize) -> usize {
        indices[line] as usize
    }

    /// Experts are dealt from a pack, so a token never has one twice, and all have a turn before any has two, unless they are to bunch.
    fn complete(&self, rng: &mut Rng, _: &Problem, inputs: Inputs, data: &mut Data) -> Result<()> {
        let mut pack: Vec<u32> = Vec::new();
        for set in &mut data.sets {
            for _ in 0..self.tokens {
                if pack.len() < self.used {
                    pack = (0..self.experts as u32).collect();
                    rng.shuffle(&mut pack);
                }
                if inputs == Inputs::Bunched {
                    set.indices.extend(&pack[..self.used]);
                } else {
                    set.indices.extend(pack.drain(..self.used));
                }
            }
        }
        Ok(())
    }

    fn in_model(&self) -> InModel {
        InModel::StacksOfExperts
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(base.with(Self { tokens: 8, ..*self }));
        // With one expert, every column of every row is read.
        cases.add_every_code(base.with(Self { tokens: 8, experts: 1, used: 1 }));
        cases.add_edges();
        cases.add_row_lengths();
        cases.add_shape("one-expert", base.with(Self { experts: 1, used: 1, ..*self }));
        cases.add_shape("every-expert", base.with(Self { experts: 4, used: 4, tokens: 3 }));
        cases.add_shape(
            "many-experts",
            Problem { rows: 3, ..cases.narrow(base) }.with(Self { experts: 1031, used: 10, tokens: 104 }),
        );
        cases.add_shape("many-tokens", Problem { rows: 19, ..base }.with(Self { tokens: 131, ..*self }));
        let busy = Problem { rows: 3, ..cases.narrow(base) }.with(Self { experts: 16, used: 2, tokens: 1031 });
        cases.add("busy-experts", busy, Blocks::Arbitrary, Inputs::Bunched);
        cases.add_full_size(
            "model-experts",
            Problem { rows: 768, cols: 2048, ..base }.with(Self { experts: 32, used: 8, ..*self }),
        );
        cases.add_limits(139, 12);
    }

    /// Those of Qwen3-30B-A3B.
    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![if is_slow { (32, 2048) } else { (768, 2048) }]
    }

    fn bench_problem(&self, least: Problem, is_slow: bool) -> Problem {
        let fitting = ((1 << 28) / (least.rows * least.cols)).clamp(8, 128);
        least.with(Self { experts: if is_slow { 16 } else { fitting }, used: 8, ..*self })
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        matvec::is_common(format)
    }

    fn bytes_moved(&self, problem: &Problem) -> usize {
        self.indices().min(self.experts) * problem.rows * problem.row_bytes()
    }
}

//! `output[token][row] = dot(row, input[token])`, for the few tokens of generating text.

use super::cases::Cases;
use super::operation::{InModel, Operation};
use super::problem::Problem;
use super::shape::{Counts, Matvec, OpShape};
use crate::format::{Format, registry};

/// The down, up and output matrices of an 8B Llama.
pub(super) const SHAPES: [(usize, usize); 3] = [(4096, 14336), (14336, 4096), (128_256, 4096)];
pub(super) const SLOW_SHAPE: (usize, usize) = (128, 4096);
pub(super) const MOST_TOKENS: usize = 8;

/// The formats that a default run times in more ways than one.
pub fn is_common(format: &Format) -> bool {
    [&registry::Q4_POLAR, &registry::Q4_K, &registry::Q6_K, &registry::Q4_0, &registry::Q8_0, &registry::F16]
        .contains(&format)
}

impl Operation for Matvec {
    fn counts(&self) -> Counts {
        Counts::of_batch(self.tokens)
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch }.into()
    }

    fn most_tokens(&self) -> usize {
        MOST_TOKENS
    }

    fn in_model(&self) -> InModel {
        InModel::EachMatrix
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        // Where compiling is slow, each format has one count besides 1 and 8, and the formats have them all.
        let between = cases.reach.turn.map_or(2..MOST_TOKENS, |turn| 2 + turn % 6..3 + turn % 6);
        add_cases(cases, between);
        cases.add_many_blocks();
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        if is_slow { vec![SLOW_SHAPE] } else { SHAPES.into() }
    }

    fn bench_tokens(&self, format: &Format, nth_shape: Option<usize>) -> Vec<usize> {
        if nth_shape == Some(0) && is_common(format) { vec![1, 2, 4, 8] } else { vec![1] }
    }
}

pub(super) fn add_cases(cases: &mut Cases<'_>, token_counts: std::ops::Range<usize>) {
    let base = cases.base;
    cases.add_kinds_of_blocks();
    cases.add_kinds_of_inputs(base.with_batch(MOST_TOKENS));
    cases.add_every_code(base.with_batch(MOST_TOKENS));
    cases.add_edges();
    cases.add_row_lengths();
    for tokens in token_counts.chain([MOST_TOKENS]) {
        cases.add_shape(&format!("{tokens}-tokens"), Problem { cols: 2304, ..base.with_batch(tokens) });
    }
    for (name, rows, cols) in [("down-matrix", 4099, 14336), ("up-matrix", 14339, 4096), ("output-matrix", 32771, 4096)]
    {
        cases.add_full_size(name, Problem { rows, cols, ..base });
    }
    cases.add_limits(139, 12);
}

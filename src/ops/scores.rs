//! `output[head][key] = dot(key, query[head])`, for one token. Query heads share key heads in equal groups.

use super::cases::Cases;
use super::data::{Blocks, Inputs};
use super::operation::Operation;
use super::problem::{Layout, Problem};
use crate::format::Format;
use crate::text::plural;

pub struct Scores;

impl Operation for Scores {
    fn words(&self) -> (&'static str, &'static str) {
        ("key", "head")
    }

    fn describe(&self, problem: &Problem) -> String {
        let (heads, key_heads) = (plural(problem.tokens, "query head"), plural(problem.matrices, "key head"));
        format!("{} of {}, {heads} on {key_heads}", plural(problem.rows, "key"), problem.cols)
    }

    fn is_sound(&self, problem: &Problem) -> bool {
        problem.per_token == 1 && problem.tokens.is_multiple_of(problem.matrices)
    }

    fn most_tokens(&self) -> usize {
        256
    }

    fn reads_cache(&self) -> bool {
        true
    }

    fn matrix_of(&self, problem: &Problem, _: &[u32], head: usize) -> usize {
        head / (problem.tokens / problem.matrices)
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let (base, layout) = (cases.base, Layout { interleaved: true, ..cases.unaligned() });
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(Problem { tokens: 8, matrices: 2, ..base });
        cases.add_edges();
        cases.add_shape("many-keys", Problem { rows: 1543, ..base });
        cases.add_shape("head-size-256", Problem { cols: 256, ..base });
        cases.add("one-hot-256", Problem { cols: 256, ..base }, Blocks::Arbitrary, Inputs::OneHot);
        cases.add_shape("several-heads", Problem { tokens: 3, matrices: 3, ..base });
        cases.add_shape("token-stride", Problem { tokens: 3, matrices: 3, layout, ..base });
        cases.add_shape("grouped-heads", Problem { tokens: 16, matrices: 2, layout, ..base });
        cases.add_shape("grouped-heads-256", Problem { cols: 256, tokens: 6, matrices: 2, layout, ..base });
        cases.add_limits(20_011, 150);
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        if is_slow { vec![(4096, 128)] } else { vec![(1 << 18, 128), (1 << 22, 128)] }
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        format.is_for_caches()
    }
}

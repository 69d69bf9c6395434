//! `output[token][head][column]`: the values, weighted by the softmax of `dot(key, query[token][head]) / sqrt(cols)`.
//!
//! Query heads share key heads in equal groups. A token sees the first `indices[token]` keys: that is the causal mask.

use std::ops::Range;

use fastrand::Rng;
use half::f16;

use super::cases::Cases;
use super::data::{Blocks, Data, Inputs};
use super::operation::{Axis, Operation, Place};
use super::problem::{Layout, Problem};
use super::reference::{Expected, Reference, dot, largest, norm};
use super::shape::{Attention, Counts, OpShape};
use crate::base::text::plural;
use crate::format::{Format, registry};

/// The deviation of the scores: as in a model, or enough to overflow a softmax that does not subtract the largest.
const ORDINARY_SCORES: f64 = 1.5;
const LARGE_SCORES: f64 = 50.0;

impl Operation for Attention {
    fn counts(&self) -> Counts {
        Counts {
            batch: self.tokens,
            matrices: self.key_heads,
            lines_each: self.heads,
            value_format: Some(self.value_format),
        }
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self {
            tokens: counts.batch,
            heads: counts.lines_each,
            key_heads: counts.matrices,
            value_format: counts.value_format.unwrap_or(self.value_format),
        }
        .into()
    }

    fn words(&self) -> (&'static str, &'static str) {
        ("head", "token")
    }

    fn describe(&self, problem: &Problem) -> String {
        let (keys, tokens) = (plural(problem.rows, "key"), plural(self.tokens, "token"));
        format!("{keys} of {}, {}, {tokens}", problem.cols, self.detail(problem))
    }

    fn detail(&self, problem: &Problem) -> String {
        let values =
            if self.value_format == problem.format { String::new() } else { format!(", {} values", self.value_format) };
        format!("{} on {}{values}", plural(self.heads, "head"), self.key_heads)
    }

    fn input_vectors(&self) -> usize {
        self.tokens * self.heads
    }

    fn indices(&self) -> usize {
        self.tokens
    }

    fn index_range(&self, problem: &Problem) -> Range<usize> {
        1..problem.rows + 1
    }

    fn is_sound(&self) -> bool {
        self.heads.is_multiple_of(self.key_heads)
    }

    /// The softmax turns an error in a score into the same share of its weight.
    fn error_gain(&self) -> f64 {
        ORDINARY_SCORES.powi(2)
    }

    fn most_tokens(&self) -> usize {
        512
    }

    fn reads_cache(&self) -> bool {
        true
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.input_vectors(), problem.cols)
    }

    fn row_axis(&self) -> Option<Axis> {
        None
    }

    fn matrix_of(&self, _: &[u32], line: usize) -> usize {
        line % self.heads / (self.heads / self.key_heads)
    }

    /// Runtimes pad a cache to a multiple of 256 and mask the rest, so one of such a size is not full, unless it is timed.
    fn complete(&self, rng: &mut Rng, problem: &Problem, inputs: Inputs, data: &mut Data) {
        let keys = data.weights.decode(problem, 0);
        let key_size = norm(&keys) / (keys.len() as f64).sqrt();
        let scores = if inputs == Inputs::Large { LARGE_SCORES } else { ORDINARY_SCORES };
        for set in &mut data.sets {
            let query_size = norm(&set.floats) / (set.floats.len() as f64).sqrt();
            let factor = (scores / (key_size * query_size)).min(1e6) as f32;
            set.floats.iter_mut().for_each(|query| *query *= factor);
            let is_padded = problem.rows.is_multiple_of(256) && inputs != Inputs::ToTime;
            let filled = problem.rows - if is_padded { rng.usize(1..200) } else { 0 };
            set.indices = (0..self.tokens).rev().map(|later| filled.saturating_sub(later).max(1) as u32).collect();
        }
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Reference {
        let decoded: Vec<_> = (0..2 * self.key_heads).map(|matrix| data.weights.decode(problem, matrix)).collect();
        let mut values = Vec::new();
        for set in &data.sets {
            for (line, query) in set.floats.chunks(problem.cols).enumerate() {
                let (head, seen) = (self.matrix_of(&[], line), set.indices[line / self.heads]);
                values.extend(attend(query, &decoded[head], &decoded[self.key_heads + head], seen as usize));
            }
        }
        Reference { distinct_lines: self.input_vectors(), distinct_width: problem.cols, values }
    }

    fn place(&self, _: &Problem, _: &Data, _: usize, line: usize, index: usize) -> Place {
        Place { row: line % self.heads, token: Some(line / self.heads), column: Some(index), matrix: None }
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let layout = Layout { interleaved: true, offset: 0 };
        cases.base = Problem { rows: 256, ..cases.base };
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add("large-activations", base, Blocks::Realistic, Inputs::Large);
        cases.add_edges();
        // The one key has all the weight, so the results are the values themselves.
        let heads = Problem { rows: 1, ..base }.with(Self { key_heads: 64, heads: 256, ..*self });
        cases.add("every-code", heads, Blocks::EveryCode, Inputs::Gaussian);
        cases.add_shape("odd-keys", Problem { rows: 37, ..base });
        cases.add_shape("many-keys", Problem { rows: 2304, ..base }.with(Self { key_heads: 1, heads: 4, ..*self }));
        cases.add_shape("token-stride", Problem { layout, ..base });
        cases.add_shape("causal", Problem { layout, ..base }.with(Self { tokens: 3, ..*self }));
        cases
            .add_shape("prompt", Problem { layout, ..base }.with(Self { tokens: 35, key_heads: 1, heads: 4, ..*self }));
        cases.add_shape("ungrouped-heads", base.with(Self { key_heads: 3, heads: 3, ..*self }));
        cases.add_shape("head-size-256", Problem { cols: 256, ..base }.with(Self { heads: 6, ..*self }));
        if base.format.block_weights() <= 64 {
            cases.add_shape("head-size-64", Problem { cols: 64, ..base });
        }
        let other = if *base.format == registry::F16 { &registry::Q8_0 } else { &registry::F16 };
        cases.add_shape("other-values", base.with(Self { value_format: other, ..*self }));
        if base.format.is_for_caches() {
            cases.add_full_size(
                "long-context",
                Problem { rows: 32_768, layout, ..base }.with(Self { key_heads: 8, heads: 32, ..*self }),
            );
        }
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![(if is_slow { 512 } else { 131_072 }, 128)]
    }

    /// The heads of an 8B Llama.
    fn bench_problem(&self, least: Problem, is_slow: bool) -> Problem {
        if is_slow { least } else { least.with(Self { key_heads: 8, heads: 32, ..*self }) }
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        format.is_for_caches()
    }
}

/// `[token][key]`, to add to the scores: 0, or minus infinity.
pub fn mask(keys: usize, seen: &[u32]) -> Vec<f16> {
    let line = |&seen: &u32| (0..keys).map(move |key| if key < seen as usize { f16::ZERO } else { f16::NEG_INFINITY });
    seen.iter().flat_map(line).collect()
}

/// `keys` and `values` repeat until there are `seen` of them.
///
/// An error `e` in the scores changes a weight by a factor of up to `1 + 2e`, so the size of a result is that of the
/// values, times one and twice that of a score.
fn attend(query: &[f32], keys: &[f32], values: &[f32], seen: usize) -> Vec<Expected> {
    let (cols, scale) = (query.len(), (query.len() as f64).sqrt().recip());
    let distinct = keys.len() / cols;
    let scores: Vec<_> = keys.chunks(cols).take(seen).map(|key| scale * dot(key, query)).collect();
    let top = scores.iter().copied().fold(f64::MIN, f64::max);

    let (mut sums, mut total, mut size) = (vec![0.0; cols], 0.0, 0.0);
    let query_norm = scale * norm(query);
    for (index, (key, value)) in keys.chunks(cols).zip(values.chunks(cols)).take(seen).enumerate() {
        let weight = (scores[index] - top).exp() * (seen - index).div_ceil(distinct) as f64;
        sums.iter_mut().zip(value).for_each(|(sum, &value)| *sum += weight * f64::from(value));
        total += weight;
        size += weight * largest(value) * if seen == 1 { 1.0 } else { 1.0 + 2.0 * query_norm * norm(key) };
    }
    sums.into_iter().map(|sum| Expected { want: sum / total, size: size / total }).collect()
}

//! `output[token][head][column]`: the values, weighted by the softmax of the scores.
//!
//! A score is `dot(key, query[token][head]) / sqrt(cols)`, then capped as `softcap * tanh(score / softcap)`, and then added
//! to the mask. A head's sink is one more score, with no value. Query heads share key heads in equal groups.

mod cases;
mod inputs;
mod reference;

use std::ops::Range;

use fastrand::Rng;

use super::cases::Cases;
use super::data::{Data, Inputs};
use super::operation::{Axis, Operation, Place};
use super::problem::Problem;
use super::reference::Reference;
use super::shape::{Attention, Counts, Feature, Mask, OpShape};
use crate::base::text::plural;
use crate::error::Result;
use crate::format::Format;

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
            ..*self
        }
        .into()
    }

    fn settings(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("value_size", self.value_size.unwrap_or(0)),
            ("mask", self.mask as usize),
            ("window", self.window),
            ("period", self.period),
            ("sinks", self.has_sinks.into()),
            ("softcap", self.softcap),
        ]
    }

    fn with_settings(&self, setting: &dyn Fn(&str) -> usize) -> OpShape {
        Self {
            value_size: Some(setting("value_size")).filter(|&size| size > 0),
            mask: [Mask::Causal, Mask::Hiding].get(setting("mask")).copied().unwrap_or(Mask::Biased),
            window: setting("window"),
            period: setting("period"),
            has_sinks: setting("sinks") > 0,
            softcap: setting("softcap"),
            ..*self
        }
        .into()
    }

    fn features(&self) -> Vec<Feature> {
        let all = [
            (Feature::Mask, self.mask != Mask::Causal),
            (Feature::MaskBiases, self.mask == Mask::Biased),
            (Feature::Sinks, self.has_sinks),
            (Feature::Softcap, self.softcap > 0),
            (Feature::ValueSize, self.value_size.is_some()),
        ];
        all.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect()
    }

    fn words(&self) -> (&'static str, &'static str) {
        ("head", "token")
    }

    fn describe(&self, problem: &Problem) -> String {
        let (keys, tokens) = (plural(problem.rows, "key"), plural(self.tokens, "token"));
        format!("{keys} of {}, {}, {tokens}", problem.cols, self.detail(problem))
    }

    fn detail(&self, problem: &Problem) -> String {
        let mut parts = vec![format!("{} on {}", plural(self.heads, "head"), self.key_heads)];
        if self.value_format != problem.format {
            parts.push(format!("{} values", self.value_format));
        }
        parts.extend(self.value_size.map(|size| format!("values of {size}")));
        match self.mask {
            Mask::Causal => {}
            Mask::Hiding if self.is_banded() => parts.push("a window".into()),
            Mask::Hiding => parts.push("a mask".into()),
            Mask::Biased => parts.push("a mask with biases".into()),
        }
        if self.has_sinks {
            parts.push("sinks".into());
        }
        if self.softcap > 0 {
            parts.push(format!("a soft cap of {}", self.softcap));
        }
        parts.join(", ")
    }

    fn input_vectors(&self) -> usize {
        self.tokens * self.heads
    }

    fn indices(&self) -> usize {
        self.tokens
    }

    fn mask_values(&self, problem: &Problem) -> usize {
        if self.mask == Mask::Causal { 0 } else { self.tokens * problem.rows }
    }

    fn sinks(&self) -> usize {
        if self.has_sinks { self.heads } else { 0 }
    }

    fn value_size(&self) -> Option<usize> {
        self.value_size
    }

    fn index_range(&self, problem: &Problem) -> Range<usize> {
        1..problem.rows + 1
    }

    fn is_sound(&self) -> bool {
        self.heads.is_multiple_of(self.key_heads)
    }

    /// The softmax turns an error in a score into the same share of its weight.
    fn error_gain(&self) -> f64 {
        inputs::ORDINARY_SCORES.powi(2)
    }

    fn most_tokens(&self) -> usize {
        512
    }

    fn reads_cache(&self) -> bool {
        true
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.input_vectors(), problem.value_cols())
    }

    fn row_axis(&self) -> Option<Axis> {
        None
    }

    fn matrix_of(&self, _: &[u32], line: usize) -> usize {
        line % self.heads / (self.heads / self.key_heads)
    }

    fn complete(&self, rng: &mut Rng, problem: &Problem, kind: Inputs, data: &mut Data) -> Result<()> {
        inputs::complete(self, rng, problem, kind, data)
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Result<Reference> {
        reference::of(self, problem, data)
    }

    fn place(&self, _: &Problem, _: &Data, _: usize, line: usize, index: usize) -> Place {
        Place { row: line % self.heads, token: Some(line / self.heads), column: Some(index), matrix: None }
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        cases::add(*self, cases);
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

//! Norms, rope, attention and activations on plain floats.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, ColRef, MatMut, MatRef, Par, RowRef};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use rayon::prelude::*;

use super::matrix::Matrix;
use crate::arch::{Activation, Heads, Norm, NormKind, Pairing, Rope, Scoring};
use crate::error::Result;
use crate::format::simd::{self, with_simd};
use crate::forward::backend::RopeTable;
use crate::model::Tensor;

/// Queries that attend together. Each such block skips the keys that none of them sees.
pub const QUERY_BLOCK: usize = 64;

/// `biases` may be empty.
pub fn normalise(norm: &Norm, values: &mut [f32], gains: &[f32], biases: &[f32]) {
    let (mean, scale) = mean_and_scale(norm, values);
    for (value, gain) in values.iter_mut().zip(gains) {
        *value = (*value - mean) * scale * gain;
    }
    values.iter_mut().zip(biases).for_each(|(value, bias)| *value += bias);
}

/// What a norm takes off, and then multiplies by.
pub fn mean_and_scale(norm: &Norm, values: &[f32]) -> (f32, f32) {
    let count = values.len() as f32;
    let mean = if norm.kind == NormKind::Layer { lanewise(values, 0.0, |sum, x| sum + x) / count } else { 0.0 };
    let squares: f64 = values.iter().map(|x| f64::from((x - mean) * (x - mean))).sum();
    (mean, (squares as f32 / count + norm.epsilon).sqrt().recip())
}

pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    RowRef::from_slice(left) * ColRef::from_slice(right)
}

/// Rounds a block of inputs to the 255 steps of ggml's q8_0 or q8_K.
pub fn round_to_int8(block: &mut [f32]) {
    with_simd!(simd::level(), _ => {
        let step = lanewise(block, 0.0, |peak, value| if value.abs() > peak { value.abs() } else { peak }) / 127.0;
        let inverse = if step.is_normal() { step.recip() } else { 0.0 };
        block.iter_mut().for_each(|value| *value = (*value * inverse).round_ties_even() * step);
    });
}

pub fn rope_table(rope: &Rope, positions: Range<usize>) -> Result<RopeTable> {
    let frequencies = rope_frequencies(rope, &values_or_none(&rope.factors)?);
    let turns_at = |position: usize| {
        let turns = frequencies.iter().map(move |radians| libm::sincosf(position as f32 * radians));
        turns.map(|(sin, cos)| [sin * rope.magnitude, cos * rope.magnitude])
    };
    Ok(RopeTable { pairing: rope.pairing, pairs: rope.width / 2, turns: positions.flat_map(turns_at).collect() })
}

/// Radians a position, for each pair. `factors` may be empty. libm's functions give the same bits on every platform.
fn rope_frequencies(rope: &Rope, factors: &[f32]) -> Vec<f32> {
    let blend = rope.yarn.map(|yarn| {
        let pair_that_turns = |turns: f32| {
            let radians = yarn.original_context as f32 / (turns * std::f32::consts::TAU);
            rope.width as f32 * libm::logf(radians) / (2.0 * libm::logf(rope.base))
        };
        let (first, last) = (pair_that_turns(yarn.fast_turns), pair_that_turns(yarn.slow_turns));
        let (first, last) = if yarn.truncates { (first.floor(), last.ceil()) } else { (first, last) };
        (first.max(0.0), last.min(rope.width as f32 - 1.0))
    });
    let frequency = |pair: usize| {
        let plain = libm::powf(rope.base, -2.0 * pair as f32 / rope.width as f32) / factors.get(pair).unwrap_or(&1.0);
        let stretched =
            blend.map_or(1.0, |(first, last)| ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0));
        plain / rope.stretch * stretched + plain * (1.0 - stretched)
    };
    (0..rope.width / 2).map(frequency).collect()
}

/// Turns the first pairs of a head's values by `turns`, a sine and cosine for each pair.
pub fn rotate(head: &mut [f32], pairing: Pairing, turns: &[[f32; 2]]) {
    for (pair, &[sin, cos]) in turns.iter().enumerate() {
        let (a, b) = if pairing == Pairing::Neighbours { (2 * pair, 2 * pair + 1) } else { (pair, pair + turns.len()) };
        (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
    }
}

pub struct Attention<'a> {
    pub heads: Heads,
    pub value_width: usize,
    pub scoring: &'a Scoring,
    /// The values of the scoring's tensor, if it has one.
    pub sinks: &'a [f32],
}

impl Attention<'_> {
    pub fn key_head(&self, head: usize) -> usize {
        head / (self.heads.query / self.heads.key_value)
    }

    /// The keys that any of these queries sees, in a sequence of so many.
    pub fn seen_by(&self, queries: &Range<usize>, length: usize) -> Range<usize> {
        self.scoring.seen(queries.start, length).start..self.scoring.seen(queries.end - 1, length).end
    }

    /// One head's softmax, for the queries from position `first` on. The keys are those that they see.
    pub fn weigh(&self, head: usize, [queries, keys]: [MatRef<'_, f32>; 2], first: usize, weights: &mut Matrix) {
        let start = self.scoring.seen(first, usize::MAX).start;
        matmul(weights.view_mut(), Accum::Replace, keys.transpose(), queries, self.scoring.scale, Par::Seq);
        for query in 0..queries.ncols() {
            let seen = self.scoring.seen(first + query, start + keys.ncols());
            let (past, future) = weights.column_mut(query).split_at_mut(seen.end - start);
            let (forgotten, window) = past.split_at_mut(seen.start - start);
            softmax(window, self.sinks.get(head).copied());
            forgotten.fill(0.0);
            future.fill(0.0);
        }
    }
}

/// Attention within one sequence, from its queries, keys and values. `past` keys come before the first query's own.
pub fn attend(
    attention: &Attention<'_>,
    [queries, keys, values]: [MatRef<'_, f32>; 3],
    past: usize,
    mixed: MatMut<'_, f32>,
) {
    let (width, value_width) = (attention.heads.width, attention.value_width);
    mixed.par_col_chunks_mut(QUERY_BLOCK).enumerate().for_each(|(block, mut mixed)| {
        let (first, count) = (past + block * QUERY_BLOCK, mixed.ncols());
        let seen = attention.seen_by(&(first..first + count), past + queries.ncols());
        let mut scores = Matrix::zeros(seen.len(), count);
        for head in 0..attention.heads.query {
            let keys = keys.submatrix(attention.key_head(head) * width, seen.start, width, seen.len());
            let values = values.submatrix(attention.key_head(head) * value_width, seen.start, value_width, seen.len());
            let queries = queries.submatrix(head * width, first - past, width, count);
            attention.weigh(head, [queries, keys], first, &mut scores);
            let out = mixed.as_mut().subrows_mut(head * value_width, value_width);
            matmul(out, Accum::Replace, values, scores.view(), 1.0, Par::Seq);
        }
    });
}

/// Attention for one new token, in as many heads from `first` on as `mixed` has room for. Each key and value is read once for all the heads, since they are too many for any cache.
pub fn attend_cached<'a>(
    attention: &Attention<'_>,
    (queries, first): (&[f32], usize),
    past: impl ExactSizeIterator<Item = [&'a [f32]; 2]> + Clone,
    mixed: &mut [f32],
) {
    let (width, value_width, seen) = (attention.heads.width, attention.value_width, past.len());
    let (heads, queries) = (mixed.len() / value_width, &queries[first * width..]);
    let (shared, mut scores) =
        (Vec::from_iter((0..heads).map(|head| attention.key_head(first + head))), vec![0.0; heads * seen]);
    with_simd!(simd::level(), simd => for (slot, [keys, _]) in past.clone().enumerate() {
        for head in 0..heads {
            let (query, key) = (&queries[head * width..][..width], &keys[shared[head] * width..][..width]);
            let ((query, query_rest), (key, key_rest)) = (query.as_chunks(), key.as_chunks());
            let mut sums = f32x16::splat(simd, 0.0);
            for (query, key) in query.iter().zip(key) {
                sums += f32x16::load_array_ref(simd, query) * f32x16::load_array_ref(simd, key);
            }
            let rest: f32 = query_rest.iter().zip(key_rest).map(|(query, key)| query * key).sum();
            scores[head * seen + slot] = attention.scoring.scale * (sums.reduce_sum() + rest);
        }
    });
    scores
        .chunks_mut(seen)
        .enumerate()
        .for_each(|(head, scores)| softmax(scores, attention.sinks.get(first + head).copied()));
    mixed.fill(0.0);
    with_simd!(simd::level(), _ => for (slot, [_, values]) in past.enumerate() {
        for (head, mixed) in mixed.chunks_mut(value_width).enumerate() {
            let score = scores[head * seen + slot];
            for (mixed, value) in mixed.iter_mut().zip(&values[shared[head] * value_width..]) {
                *mixed += score * value;
            }
        }
    });
}

/// `sink` is one more score, which only takes a share.
pub fn softmax(scores: &mut [f32], sink: Option<f32>) {
    with_simd!(simd::level(), _ => {
        let top = lanewise(scores, sink.unwrap_or(f32::MIN), |top, score| if score > top { score } else { top });
        scores.iter_mut().for_each(|score| *score = exp(*score - top));
        let total = lanewise(scores, 0.0, |total, score| total + score) + sink.map_or(0.0, |sink| exp(sink - top));
        let inverse = total.recip();
        scores.iter_mut().for_each(|score| *score *= inverse);
    });
}

/// A fold in several independent parts, which the compiler can vectorise.
#[inline(always)]
pub fn lanewise(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let ((whole, rest), mut parts) = (values.as_chunks::<16>(), [start; 16]);
    for values in whole {
        for i in 0..16 {
            parts[i] = combine(parts[i], values[i]);
        }
    }
    parts.iter().chain(rest).fold(start, |total, &part| combine(total, part))
}

/// Replaces `up` with `activation(gate) * up`, or with no gate `activation(up)`.
pub fn activate(activation: Activation, up: &mut [f32], gate: Option<&[f32]>) {
    with_simd!(simd::level(), _ => match activation {
        Activation::Identity => combine(up, gate, |up, x| up * x),
        Activation::Sigmoid => combine(up, gate, |up, x| up * sigmoid(x)),
        Activation::Silu => combine(up, gate, |up, x| up * x / (1.0 + exp(-x))),
        Activation::Gelu => combine(up, gate, |up, x| up * x / (1.0 + exp(-1.595_769 * (x + 0.044_715 * x * x * x)))),
        Activation::SquaredRelu => combine(up, gate, |up, x| up * x.max(0.0) * x.max(0.0)),
        Activation::SoftCap(cap) => combine(up, gate, |up, x| up * cap * (2.0 * sigmoid(2.0 * x / cap) - 1.0)),
        Activation::ClampedSwiglu => {
            combine(up, gate, |up, x| (up.clamp(-7.0, 7.0) + 1.0) * x.min(7.0) * sigmoid(1.702 * x.min(7.0)));
        }
    });
}

/// `gated` is `up * activation(x)`.
#[inline(always)]
fn combine(up: &mut [f32], gate: Option<&[f32]>, gated: impl Fn(f32, f32) -> f32) {
    match gate {
        Some(gate) => up.iter_mut().zip(gate).for_each(|(up, &gate)| *up = gated(*up, gate)),
        None => up.iter_mut().for_each(|up| *up = gated(1.0, *up)),
    }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    (1.0 + exp(-x)).recip()
}

pub fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { libm::log1pf(libm::expf(x)) }
}

/// Unlike the library's, it vectorises. The bounds keep subnormal numbers, which are slow on some
/// CPUs, out of the products that follow.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let x = x.clamp(-40.0, 30.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let r = x - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// Empty if there is no such tensor.
pub fn values_or_none(tensor: &Option<Tensor>) -> Result<Vec<f32>> {
    tensor.as_ref().map_or(Ok(Vec::new()), Tensor::to_vec)
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_close_to_the_librarys() {
        for x in (-4000..3000).map(|step| step as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 3e-6, "{x}");
        }
    }
}

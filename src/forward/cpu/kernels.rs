//! Norms, rope, attention and activations on plain floats.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::matrix::Matrix;
use crate::arch::{Activation, Attention, Norm, NormKind, Pairing};
use crate::format::simd::{self, with_simd};

/// Queries that attend together. Each such block skips the keys after its last.
const QUERY_BLOCK: usize = 64;

/// `biases` may be empty.
pub fn normalise(norm: &Norm, values: &mut [f32], gains: &[f32], biases: &[f32]) {
    let count = values.len() as f32;
    let mean = if norm.kind == NormKind::Layer { lanewise(values, 0.0, |sum, x| sum + x) / count } else { 0.0 };
    let squares: f64 = values.iter().map(|x| f64::from((x - mean) * (x - mean))).sum();
    let scale = (squares as f32 / count + norm.epsilon).sqrt().recip();
    for (value, gain) in values.iter_mut().zip(gains) {
        *value = (*value - mean) * scale * gain;
    }
    values.iter_mut().zip(biases).for_each(|(value, bias)| *value += bias);
}

/// Rounds a block of inputs to the 255 steps of ggml's q8_0 or q8_K.
pub fn round_to_int8(block: &mut [f32]) {
    with_simd!(simd::level(), _ => {
        let step = lanewise(block, 0.0, |peak, value| if value.abs() > peak { value.abs() } else { peak }) / 127.0;
        let inverse = if step.is_normal() { step.recip() } else { 0.0 };
        block.iter_mut().for_each(|value| *value = (*value * inverse).round_ties_even() * step);
    });
}

/// Turns pairs of values in each head by `turns`, a sine and cosine for each pair.
pub fn rotate(heads: &mut [f32], pairing: Pairing, turns: &[(f32, f32)]) {
    for head in heads.chunks_mut(2 * turns.len()) {
        for (pair, &(sin, cos)) in turns.iter().enumerate() {
            let (a, b) =
                if pairing == Pairing::Neighbours { (2 * pair, 2 * pair + 1) } else { (pair, pair + turns.len()) };
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}

/// Causal attention within one chunk, from its queries, keys and values.
pub fn attend(attention: &Attention, inputs: [MatRef<'_, f32>; 3], mixed: MatMut<'_, f32>) {
    let (heads, head_width) = (attention.heads, attention.heads.width);
    let head_of = |input: usize, head: usize| inputs[input].subrows(head * head_width, head_width);
    mixed.par_col_chunks_mut(QUERY_BLOCK).enumerate().for_each(|(block, mut mixed)| {
        let (first, count) = (block * QUERY_BLOCK, mixed.ncols());
        let seen = first + count;
        let mut scores = Matrix::zeros(seen, count);
        for head in 0..heads.query {
            let shared = head / (heads.query / heads.key_value);
            let (keys, values) = (head_of(1, shared).subcols(0, seen), head_of(2, shared).subcols(0, seen));
            let queries = head_of(0, head).subcols(first, count);
            matmul(scores.view_mut(), Accum::Replace, keys.transpose(), queries, attention.score_scale, Par::Seq);
            for query in 0..count {
                let (past, future) = scores.column_mut(query).split_at_mut(first + query + 1);
                softmax(past);
                future.fill(0.0);
            }
            let out = mixed.as_mut().subrows_mut(head * head_width, head_width);
            matmul(out, Accum::Replace, values, scores.view(), 1.0, Par::Seq);
        }
    });
}

pub fn softmax(scores: &mut [f32]) {
    with_simd!(simd::level(), _ => {
        let top = lanewise(scores, f32::MIN, |top, score| if score > top { score } else { top });
        scores.iter_mut().for_each(|score| *score = exp(*score - top));
        let inverse = lanewise(scores, 0.0, |total, score| total + score).recip();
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
    with_simd!(simd::level(), _ => match gate {
        Some(gate) => {
            for (up, &gate) in up.iter_mut().zip(gate) {
                *up = *up * gate / divisor(activation, gate);
            }
        }
        None => {
            for up in up {
                *up /= divisor(activation, *up);
            }
        }
    });
}

/// Both activations are `x` divided by this.
#[inline(always)]
fn divisor(activation: Activation, x: f32) -> f32 {
    1.0 + exp(match activation {
        Activation::Silu => -x,
        Activation::Gelu => -1.595_769 * (x + 0.044_715 * x * x * x),
    })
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

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_close_to_the_librarys() {
        for x in (-4000..3000).map(|step| step as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 3e-6, "{x}");
        }
    }
}

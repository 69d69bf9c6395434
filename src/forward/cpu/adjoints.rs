//! From the gradient by an op's result to those by its inputs. Where they can, those take the inputs' memory.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::activations::{Activations, Pool};
use super::kernels::{Attention, QUERY_BLOCK, dot, mean_and_scale, sigmoid, values_or_none};
use super::matrix::Matrix;
use super::recurrent::DeltaRule;
use crate::arch::{Activation, DeltaNet, Heads, Norm, NormKind, Scoring};
use crate::error::Result;
use crate::format::simd::{self, with_simd};
use crate::forward::view::strips;

pub fn norm(norm: &Norm, inputs: &Activations, mut gradient: Activations) -> Result<Activations> {
    let gains = norm.gain.to_vec()?;
    let (width, count) = (gains.len(), gains.len() as f32);
    gradient.par_tokens_mut().enumerate().for_each(|(token, gradient)| {
        for (gradient, inputs) in gradient.chunks_mut(width).zip(inputs.token(token).chunks(width)) {
            let (mean, scale) = mean_and_scale(norm, inputs);
            let normed = Vec::from_iter(inputs.iter().map(|input| (input - mean) * scale));
            gradient.iter_mut().zip(&gains).for_each(|(gradient, gain)| *gradient *= gain);
            let shift = if norm.kind == NormKind::Layer { gradient.iter().sum::<f32>() / count } else { 0.0 };
            let along = dot(gradient, &normed) / count;
            gradient
                .iter_mut()
                .zip(normed)
                .for_each(|(gradient, x)| *gradient = scale * (*gradient - shift - along * x));
        }
    });
    Ok(gradient)
}

/// With no gate.
pub fn activate(activation: Activation, inputs: &mut Activations, gradient: &Activations) {
    inputs.par_tokens_mut().enumerate().for_each(|(token, inputs)| {
        with_simd!(simd::level(), _ => for (x, gradient) in inputs.iter_mut().zip(gradient.token(token)) {
            *x = gradient * slopes(activation, 1.0, *x)[1];
        });
    });
}

pub fn gated(activation: Activation, [up, gate]: [&mut Activations; 2], gradient: &Activations) {
    up.par_tokens_mut().zip(gate.par_tokens_mut()).enumerate().for_each(|(token, (up, gate))| {
        with_simd!(simd::level(), _ => for ((up, x), gradient) in up.iter_mut().zip(gate).zip(gradient.token(token)) {
            [*up, *x] = slopes(activation, *up, *x).map(|slope| gradient * slope);
        });
    });
}

/// Those of `up * activation(x)`, by `up` and by `x`.
#[inline(always)]
fn slopes(activation: Activation, up: f32, x: f32) -> [f32; 2] {
    // Of `x * sigmoid(inner)`, the value and the slope.
    let swish = |x: f32, inner: f32, inner_slope: f32| {
        let share = sigmoid(inner);
        [x * share, share * (1.0 + x * sigmoid(-inner) * inner_slope)]
    };
    let [value, slope] = match activation {
        Activation::Identity => [x, 1.0],
        Activation::Sigmoid => [sigmoid(x), sigmoid(x) * sigmoid(-x)],
        Activation::Silu => swish(x, x, 1.0),
        Activation::Gelu => {
            swish(x, 1.595_769 * (x + 0.044_715 * x * x * x), 1.595_769 * (1.0 + 3.0 * 0.044_715 * x * x))
        }
        Activation::SquaredRelu => [x.max(0.0) * x.max(0.0), 2.0 * x.max(0.0)],
        Activation::SoftCap(cap) => {
            let tanh = 2.0 * sigmoid(2.0 * x / cap) - 1.0;
            [cap * tanh, 1.0 - tanh * tanh]
        }
        Activation::ClampedSwiglu => {
            let [value, slope] = swish(x.min(7.0), 1.702 * x.min(7.0), 1.702);
            return [f32::from(up.abs() <= 7.0) * value, f32::from(x <= 7.0) * (up.clamp(-7.0, 7.0) + 1.0) * slope];
        }
    };
    [value, up * slope]
}

/// By the queries, the keys and the values.
pub fn attend(
    heads: Heads,
    scoring: &Scoring,
    inputs: [&Activations; 3],
    chunk_length: usize,
    gradient: &Activations,
) -> Result<[Activations; 3]> {
    let (value_width, sinks) = (inputs[2].width / heads.key_value, &values_or_none(&scoring.sinks)?[..]);
    let attention = &Attention { heads, value_width, scoring, sinks };
    let mut results = inputs.map(zeros_like);
    let [queries, keys, values] = results.each_mut().map(|result| {
        let (each, chunks) =
            (result.width / heads.key_value, result.matrix.view_mut().par_col_chunks_mut(chunk_length));
        chunks.flat_map(|chunk| chunk.par_row_chunks_mut(each)).collect::<Vec<_>>()
    });
    (queries, keys, values).into_par_iter().enumerate().for_each(|(index, sums)| {
        let first = index / heads.key_value * chunk_length;
        let matrices =
            [inputs[0], inputs[1], inputs[2], gradient].map(|all| all.matrix.view().subcols(first, chunk_length));
        through_key_head(attention, index % heads.key_value, matrices, sums.into());
    });
    Ok(results)
}

/// For one chunk. The results are only this key head's rows.
fn through_key_head(
    attention: &Attention<'_>,
    key_head: usize,
    [queries, keys, values, gradient]: [MatRef<'_, f32>; 4],
    [mut of_queries, mut of_keys, mut of_values]: [MatMut<'_, f32>; 3],
) {
    let (Heads { query, key_value, width }, value_width) = (attention.heads, attention.value_width);
    let (sharing, scale) = (query / key_value, attention.scoring.scale);
    for block in strips(queries.ncols(), QUERY_BLOCK) {
        let (count, seen) = (block.len(), attention.seen_by(&block, queries.ncols()));
        let (start, seen) = (seen.start, seen.len());
        let keys = keys.submatrix(key_head * width, start, width, seen);
        let values = values.submatrix(key_head * value_width, start, value_width, seen);
        let [mut weights, mut of_scores] = [(); 2].map(|()| Matrix::zeros(seen, count));
        for (index, head) in (key_head * sharing..(key_head + 1) * sharing).enumerate() {
            let queries = queries.submatrix(head * width, block.start, width, count);
            let gradient = gradient.submatrix(head * value_width, block.start, value_width, count);
            attention.weigh(head, [queries, keys], block.start, &mut weights);
            let sums = of_values.as_mut().subcols_mut(start, seen);
            matmul(sums, Accum::Add, gradient, weights.view().transpose(), 1.0, Par::Seq);
            matmul(of_scores.view_mut(), Accum::Replace, values.transpose(), gradient, 1.0, Par::Seq);
            for query in 0..count {
                softmax(weights.column(query), of_scores.column_mut(query));
            }
            let sums = of_queries.as_mut().submatrix_mut(index * width, block.start, width, count);
            matmul(sums, Accum::Replace, keys, of_scores.view(), scale, Par::Seq);
            let sums = of_keys.as_mut().subcols_mut(start, seen);
            matmul(sums, Accum::Add, queries, of_scores.view().transpose(), scale, Par::Seq);
        }
    }
}

/// From the gradient by a softmax's results to that by its scores.
pub fn softmax(weights: &[f32], gradient: &mut [f32]) {
    let mean = dot(weights, gradient);
    gradient.iter_mut().zip(weights).for_each(|(gradient, weight)| *gradient = weight * (*gradient - mean));
}

/// By the convolved queries, keys and values, the betas and the alphas.
pub fn delta_rule(
    net: &DeltaNet,
    inputs: &[Activations; 3],
    chunk_length: usize,
    gradient: &Activations,
) -> Result<[Activations; 3]> {
    let (heads, decays, decay_biases) = (net.heads, &net.decay.to_vec()?, &net.decay_bias.to_vec()?);
    let (rule, width) = (DeltaRule { heads, decays, decay_biases, inputs: inputs.each_ref() }, heads.width);
    let [mut mixed, mut betas, mut alphas] = inputs.each_ref().map(zeros_like);
    for first in (0..gradient.tokens).step_by(chunk_length) {
        let of_head = |head| {
            rule.adjoint(head, first, gradient.matrix.view().submatrix(head * width, first, width, chunk_length))
        };
        for (head, of_head) in (0..heads.value).into_par_iter().map(of_head).collect::<Vec<_>>().into_iter().enumerate()
        {
            for (part, place) in rule.places(head).into_iter().enumerate() {
                let mut sums = mixed.matrix.view_mut().submatrix_mut(place * width, first, width, chunk_length);
                sums += of_head.subrows(part * width, width);
            }
            for (row, rates) in [&mut betas, &mut alphas].into_iter().enumerate() {
                rates
                    .matrix
                    .view_mut()
                    .submatrix_mut(head, first, 1, chunk_length)
                    .copy_from(of_head.subrows(3 * width + row, 1));
            }
        }
    }
    Ok([mixed, betas, alphas])
}

fn zeros_like(values: &Activations) -> Activations {
    Pool::default().take(values.width, values.tokens)
}

//! Queries, masks and sinks that fit the keys.

use fastrand::Rng;
use half::f16;

use crate::error::Result;
use crate::ops::data::{Data, InputSet, Inputs};
use crate::ops::operation::Operation;
use crate::ops::problem::Problem;
use crate::ops::reference::{dot, norm};
use crate::ops::shape::{Attention, Mask};

/// The deviation of the scores: as in a model, or enough to overflow a softmax that does not subtract the largest.
pub const ORDINARY_SCORES: f64 = 1.5;
const LARGE_SCORES: f64 = 50.0;
/// The exponential of this, or of its negative, is beyond an f32.
const EXTREME_SCORE: f64 = 120.0;
/// A query can be given any scores with so few keys, and still be small enough for an f16.
const AIMED_KEYS: usize = 5;
/// Between aimed scores. The highest then has nearly all the weight, so rounding the others does no harm.
const AIMED_STEP: f64 = 10.0;
/// Beside a few hundred scores near 0. Kernels let the highest so far grow by a few units before they scale their sums to it.
const LATE_SCORE: f64 = 8.0;
/// Kernels skip tiles of keys that are all hidden, and the mask of those that are all seen.
const PATCH_KEYS: usize = 128;

pub fn complete(shape: &Attention, rng: &mut Rng, problem: &Problem, kind: Inputs, data: &mut Data) -> Result<()> {
    let keys = data.weights.decode(problem, 0..shape.key_heads)?;
    let heads = &Vec::from_iter(keys.chunks(keys.len() / shape.key_heads));
    let key_size = norm(heads[0]) / (heads[0].len() as f64).sqrt();
    let scores = if kind == Inputs::Large { LARGE_SCORES } else { ORDINARY_SCORES };
    for set in &mut data.sets {
        let query_size = norm(&set.floats) / (set.floats.len() as f64).sqrt();
        let factor = (scores / (key_size * query_size)).min(1e6) as f32;
        set.floats.iter_mut().for_each(|query| *query *= factor);

        // Runtimes pad a cache to a multiple of 256 and mask the rest, so one of such a size is not full, unless it is timed.
        let is_padded = problem.rows.is_multiple_of(256) && kind != Inputs::ToTime && shape.tokens < problem.rows;
        let filled = problem.rows - if is_padded { rng.usize(1..200) } else { 0 };
        set.indices = (0..shape.tokens).rev().map(|later| filled.saturating_sub(later).max(1) as u32).collect();
        if shape.mask != Mask::Causal {
            set.mask = mask(rng, shape, problem.rows, &set.indices);
        }
        // About as heavy as all the keys together, more or less.
        set.sinks = (0..shape.sinks()).map(|_| (filled as f32).ln() + 8.0 * rng.f32() - 4.0).collect();

        if kind == Inputs::Rising {
            favour_late_keys(shape, rng, problem, heads, set);
        }
        let highest = match kind {
            Inputs::Strong => EXTREME_SCORE,
            Inputs::Negative => -EXTREME_SCORE,
            _ => continue,
        };
        aim(shape, rng, problem, heads, set, highest);
    }
    Ok(())
}

fn mask(rng: &mut Rng, shape: &Attention, keys: usize, seen: &[u32]) -> Vec<f16> {
    let mut mask = vec![f16::NEG_INFINITY; seen.len() * keys];
    for (token, (line, &seen)) in mask.chunks_mut(keys).zip(seen).enumerate() {
        let line = &mut line[..seen as usize];
        if shape.is_banded() {
            let ([window, period], seen) = (shape.band(keys), seen as usize);
            line[seen.saturating_sub(window).max((seen - 1) / period * period)..].fill(f16::ZERO);
            continue;
        }
        for (index, patch) in line.chunks_mut(PATCH_KEYS).enumerate() {
            let share_seen = [0.5, 0.0, 1.0][(index + token) % 3];
            for value in patch {
                if rng.f32() < share_seen {
                    *value = f16::ZERO;
                }
            }
        }
        line[seen as usize - 1] = f16::ZERO;
        if shape.mask == Mask::Biased {
            line.iter_mut().for_each(|value| *value += f16::from_f32(4.0 * rng.f32() - 2.0));
            if token == 1 {
                line.fill(f16::NEG_INFINITY);
            }
        }
    }
    mask
}

/// Lets each token see only the first few keys, and gives each query the scores `highest` and below with those.
fn aim(shape: &Attention, rng: &mut Rng, problem: &Problem, heads: &[&[f32]], set: &mut InputSet, highest: f64) {
    let (cols, count) = (problem.cols, AIMED_KEYS.min(problem.rows));
    set.indices.fill(count as u32);
    for (line, query) in set.floats.chunks_mut(cols).enumerate() {
        let mut targets =
            Vec::from_iter((0..count).map(|rank| (highest - AIMED_STEP * rank as f64) * (cols as f64).sqrt()));
        rng.shuffle(&mut targets);
        // Kaczmarz's method: move the query along each key in turn until it has its product with that.
        for _ in 0..20 {
            for (key, target) in heads[shape.matrix_of(&[], line)].chunks(cols).zip(&targets) {
                let step = ((target - dot(key, query)) / dot(key, key)) as f32;
                query.iter_mut().zip(key).for_each(|(query, key)| *query += step * key);
            }
        }
    }
}

/// Moves each query towards one key of the later half, until that has about as much weight as all the others.
fn favour_late_keys(shape: &Attention, rng: &mut Rng, problem: &Problem, heads: &[&[f32]], set: &mut InputSet) {
    let cols = problem.cols;
    for (line, query) in set.floats.chunks_mut(cols).enumerate() {
        let (keys, seen) = (heads[shape.matrix_of(&[], line)], set.indices[line / shape.heads] as usize);
        let key = keys.chunks(cols).cycle().nth(rng.usize(seen / 2..seen)).expect("they repeat");
        query.iter_mut().for_each(|query| *query /= 4.0);
        let step = ((LATE_SCORE * (cols as f64).sqrt() - dot(key, query)) / dot(key, key)) as f32;
        query.iter_mut().zip(key).for_each(|(query, key)| *query += step * key);
    }
}

//! Finding the f16 scale under which a block is already on a grid of whole numbers, as after
//! quantization-aware training, in a ternary model, or in a file that was turned back into floats.

use fearless_simd::prelude::*;

use super::grid::{Grid, Integers};
use crate::format::simd::*;

/// A grid whose levels are whole numbers.
pub trait Whole: Grid {
    /// The largest magnitude.
    const REACH: f32;
    const COUNT: usize;

    fn nth(index: usize) -> f32;
}

impl<const MIN: i32, const MAX: i32> Whole for Integers<MIN, MAX> {
    const REACH: f32 = if -MIN > MAX { -MIN } else { MAX } as f32;
    const COUNT: usize = (MAX - MIN + 1) as usize;

    #[inline(always)]
    fn nth(index: usize) -> f32 {
        (MIN + index as i32) as f32
    }
}

/// A scale that gives `x` back exactly where there is one, and `otherwise` elsewhere.
#[inline(always)]
pub fn scale_or<S: Simd, const N: usize, G: Whole>(x: &[Floats<S>; N], grid: G, otherwise: Floats<S>) -> Floats<S> {
    let mut open = have_common_step::<S, N>(x, G::REACH);
    if !open.any_true() {
        return otherwise;
    }
    let (peak, mut scale) = (peak::<S>(x), otherwise);
    // From the ends inwards, since the largest weight is usually at one.
    for turn in 0..G::COUNT {
        let level = G::nth(if turn % 2 == 0 { turn / 2 } else { G::COUNT - 1 - turn / 2 });
        if level == 0.0 {
            continue;
        }
        let d = (peak / level).round_to_half();
        let mut fits = open & (d * level).simd_eq(peak);
        if !fits.any_true() {
            continue;
        }
        let inverse = d.inverse();
        for &x in x {
            fits &= (grid.level::<S>(x * inverse) * d).simd_eq(x);
        }
        scale = fits.select(d, scale);
        open &= !fits;
        if !open.any_true() {
            break;
        }
    }
    scale
}

/// Euclid's algorithm over a whole block: whether all weights are multiples of a step that is at
/// least `1 / reach` of the largest. Ordinary weights fail within a round or two.
#[inline(always)]
fn have_common_step<S: Simd, const N: usize>(x: &[Floats<S>; N], reach: f32) -> S::mask32s {
    let largest = largest_magnitude::<S>(x);
    let none = largest + f32::INFINITY;
    let mut step = largest;
    for &x in x {
        step = step.min(x.simd_eq(0.0).select(none, x.abs()));
    }
    loop {
        let possible = (step * reach).simd_ge(largest) & step.simd_ge(SMALLEST_HALF);
        if !possible.any_true() {
            return possible;
        }
        let (inverse, mut least) = (step.inverse(), none);
        for &x in x {
            let remainder = (x - (x * inverse).round_within(-reach, reach) * step).abs();
            least = least.min(remainder.simd_eq(0.0).select(none, remainder));
        }
        let goes_on = possible & least.simd_lt(step);
        if !goes_on.any_true() {
            return possible;
        }
        step = goes_on.select(least, step);
    }
}

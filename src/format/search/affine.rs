//! The search for a scale and an offset: `x ~ scale * code + offset`, with codes from 0 to `top`.

use fearless_simd::prelude::*;

use super::Starts;
use super::grid::SAFE_OVERHANG;
use crate::format::Effort;
use crate::format::simd::*;

/// A grid of unsigned codes. Each start says by how many steps the group's least and greatest
/// weight lie beyond the ends of the grid.
pub struct AffineGrid {
    pub top: f32,
    starts: Starts<(f32, f32)>,
}

#[rustfmt::skip]
pub const TWO_BITS: AffineGrid = AffineGrid { top: 3.0, starts: Starts { normal: 5, all: &[
    (0.0, 0.0), (0.4, 0.3), (0.0, 0.4), (0.5, 0.0), (0.2, 0.4), (-0.1, 0.6), (0.2, -0.1), (0.6, -0.2),
    (0.5, 0.2), (0.4, 0.7), (-0.3, 0.1), (0.2, 0.3), (0.1, 0.6), (0.8, 0.6), (0.5, -0.1), (-0.3, -0.2),
] } };

#[rustfmt::skip]
pub const FOUR_BITS: AffineGrid = AffineGrid { top: 15.0, starts: Starts { normal: 10, all: &[
    (0.0, 0.0), (-0.8, 0.2), (-0.1, 0.3), (0.3, -0.1), (0.3, 0.3), (-0.8, -0.1), (-0.1, -0.8), (0.5, -0.2),
    (-0.2, 0.4), (-0.8, -0.8), (0.1, -0.1), (-0.1, 0.1), (0.5, 0.2), (0.2, 0.5), (-0.2, 0.6), (0.1, -0.3),
    (-0.8, 0.1), (-0.7, -0.2), (0.1, -0.8), (-0.3, -0.2), (-0.2, -0.7), (-0.8, -0.6), (-0.6, -0.8), (0.5, 0.0),
    (-0.3, 0.1), (0.1, 0.3), (0.3, 0.1), (0.7, -0.2), (0.1, 0.6), (-0.1, -0.3), (0.3, -0.3), (-0.7, 0.1),
] } };

#[rustfmt::skip]
pub const FIVE_BITS: AffineGrid = AffineGrid { top: 31.0, starts: Starts { normal: 8, all: &[
    (0.0, 0.0), (0.1, -0.9), (0.2, -0.2), (-0.1, 0.3), (-0.9, -0.9), (-0.8, -0.1), (-1.1, 0.2), (-1.1, -0.8),
    (-0.8, -1.1), (0.3, 0.1), (-0.1, 0.1), (0.5, -0.2), (-0.2, 0.5), (0.0, -0.2), (-1.2, -0.2), (0.2, 0.3),
    (-0.7, -0.2), (-0.2, -0.7), (-1.2, -1.2), (-0.3, 0.1), (-1.2, -0.7), (-0.7, 0.3), (-0.3, -0.2), (0.5, 0.0),
    (-0.6, -1.2), (-0.1, -1.0), (0.0, -1.2), (0.1, 0.5), (0.2, -0.4), (-0.7, -0.7), (0.3, -0.9), (-0.3, -0.9),
] } };

/// Which offsets a format can store.
#[derive(Clone, Copy, PartialEq)]
pub enum Offsets {
    Any,
    NotPositive,
}

/// The result of the search.
#[derive(Clone, Copy)]
pub struct Line<S: Simd> {
    pub scale: Floats<S>,
    pub offset: Floats<S>,
    /// The weighted mean of the codes: the point to turn the line about when its scale is rounded.
    pub pivot: Floats<S>,
    /// How fast the error grows with the square of a turn about the pivot, and of a shift.
    pub stiffness: [Floats<S>; 2],
}

impl AffineGrid {
    #[inline(always)]
    pub fn fit<S: Simd, const N: usize>(&self, group: Group<S, N>, offsets: Offsets, effort: Effort) -> Line<S> {
        let Group { x, w } = group;
        let zero = splat(x[0].token(), 0.0);
        let (mut least, greatest) = extremes::<S>(x);
        if offsets == Offsets::NotPositive {
            least = least.min(0.0) + 0.0;
        }
        let by_range = (greatest - least).inverse();

        // About the weighted mean, the two unknowns separate.
        let (mut total, mut wx) = (zero, zero);
        for i in 0..N {
            total += w[i];
            wx += w[i] * x[i];
        }
        let by_total = total.recip();
        let mean = wx * by_total;
        // Apart on the stack, these two can lie a multiple of 4 kB from each other. A CPU then takes loads from one for
        // dependent on stores to the other, and the search runs at half its speed.
        let [y, levels] = &mut [*x; 2];
        for y in y.iter_mut() {
            *y -= mean;
        }

        let mut best = Line { scale: zero, offset: zero, pivot: zero, stiffness: [zero, total] };
        let mut best_gain = zero + f32::NEG_INFINITY;
        for &(below, above) in self.starts.at(effort) {
            let inverse = by_range * (self.top + below + above);
            let shift = (mean - least) * inverse - below;
            let (mut wl, mut wll, mut wly) = (zero, zero, zero);
            // Two short loops keep more work in flight than one with a long chain of dependencies.
            if below.max(above) < SAFE_OVERHANG {
                for i in 0..N {
                    levels[i] = y[i].mul_add_precise(inverse, shift).round_ties_even();
                }
            } else {
                for i in 0..N {
                    levels[i] = y[i].mul_add_precise(inverse, shift).round_within(0.0, self.top);
                }
            }
            for i in 0..N {
                let weighted = w[i] * levels[i];
                wl += weighted;
                wll = weighted.mul_add_precise(levels[i], wll);
                wly = weighted.mul_add_precise(y[i], wly);
            }

            // `gain` is what the fit takes off the sum of `w * y^2`. Equal codes leave no slope to fit.
            let pivot = wl * by_total;
            let spread = wll - wl * pivot;
            let fits = spread.simd_gt(wll * 1e-4) & wly.simd_gt(0.0);
            let mut scale = fits.select(wly / spread.max(1e-20), inverse.inverse());
            let mut gain = fits.select(scale * wly, zero);
            let mut offset = mean - scale * pivot;
            if offsets == Offsets::NotPositive {
                let positive = offset.simd_gt(0.0);
                if positive.any_true() {
                    let wlx = wly + mean * wl;
                    let through_zero = wlx * wll.inverse();
                    scale = positive.select(through_zero, scale);
                    gain = positive.select(through_zero * wlx - wx * mean, gain);
                    offset = positive.select(zero, offset);
                }
            }

            let better = gain.simd_gt(best_gain);
            best_gain = better.select(gain, best_gain);
            best.scale = better.select(scale, best.scale);
            best.offset = better.select(offset, best.offset);
            best.pivot = better.select(pivot, best.pivot);
            best.stiffness[0] = better.select(spread.max(0.0), best.stiffness[0]);
        }
        best
    }

    /// The weighted squared error of a group under exactly this scale and offset.
    #[inline(always)]
    pub fn error_at<S: Simd, const N: usize>(
        &self,
        group: Group<S, N>,
        scale: Floats<S>,
        offset: Floats<S>,
    ) -> Floats<S> {
        let inverse = scale.inverse();
        let mut sum = splat(scale.token(), 0.0);
        for i in 0..N {
            let above = group.x[i] - offset;
            let error = (above * inverse).round_within(0.0, self.top).mul_add_precise(-scale, above);
            sum = (group.w[i] * error).mul_add_precise(error, sum);
        }
        sum
    }

    #[inline(always)]
    pub fn codes<S: Simd, const N: usize>(
        &self,
        x: &[Floats<S>; N],
        scale: Floats<S>,
        offset: Floats<S>,
    ) -> [Words<S>; N] {
        let inverse = scale.inverse();
        let mut codes = [Words::<S>::splat(scale.token(), 0); N];
        for i in 0..N {
            codes[i] = ((x[i] - offset) * inverse).max(0.0).min(self.top).low_byte();
        }
        codes
    }
}

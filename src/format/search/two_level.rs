//! Blocks of 256 whose `G` groups of `N` have small integer scales under one f16, as in the K-quants.
//!
//! Each group is fitted freely first. The f16 is then fitted to those scales, as a scale is to weights.
//! Last, each group tries the integers around its own fit, since the nearest is often not the best once
//! the codes are chosen again.

use fearless_simd::prelude::*;

use super::affine::{AffineGrid, Offsets};
use super::grid::Grid;
use super::scale::{self, ScaleSearch};
use crate::format::Effort;
use crate::format::simd::*;

/// Fits signed scales from `-reach` to `reach - 1`, and stores their f16 unit at byte `unit_at`.
/// Returns them, and the codes.
#[inline(always)]
pub fn fit_scales<S: Simd, const N: usize, const G: usize>(
    tile: &Tile<S, 256>,
    grid: impl Grid,
    starts: &[f32],
    reach: f32,
    effort: Effort,
    out: &mut Packed<S>,
    unit_at: usize,
) -> ([Floats<S>; G], [Words<S>; 256]) {
    let zero = splat(tile.simd(), 0.0);
    let (mut ideal, mut stiffness) = ([zero; G], [zero; G]);
    for g in 0..G {
        let mut search = ScaleSearch::new(tile.group::<N>(g));
        search.try_peak_at(grid, starts);
        (ideal[g], stiffness[g]) = (search.scale, search.stiffness());
    }
    let steps = Steps { least: -reach, most: reach - 1.0 };
    let unit = put_unit(out, unit_at, fit_unit(Group::<S, G> { x: &ideal, w: &stiffness }, steps, effort));
    let to_steps = unit.inverse();

    let tries = neighbours(effort);
    let (mut scales, mut codes) = ([zero; G], [zero.to_bits(); 256]);
    for g in 0..G {
        let (mut best, mut least_error) = (zero, zero + f32::INFINITY);
        for &nudge in tries {
            let steps = (ideal[g] * to_steps + nudge).round_within(-reach, reach - 1.0);
            let error = if tries.len() == 1 { zero } else { scale::error_at(tile.group::<N>(g), grid, unit * steps) };
            let better = error.simd_lt(least_error);
            least_error = better.select(error, least_error);
            best = better.select(steps, best);
        }
        scales[g] = best;
        codes.as_chunks_mut().0[g] = grid.codes::<S, N>(tile.group(g).x, unit * best);
    }
    (scales, codes)
}

/// Fits scales and subtracted minima from 0 to `top`, and stores their f16 units from byte `units_at`.
/// Returns them, and the codes.
#[inline(always)]
pub fn fit_scales_and_minima<S: Simd, const N: usize, const G: usize>(
    tile: &Tile<S, 256>,
    grid: &AffineGrid,
    top: f32,
    effort: Effort,
    out: &mut Packed<S>,
    units_at: usize,
) -> ([[Words<S>; 2]; G], [Words<S>; 256]) {
    let zero = splat(tile.simd(), 0.0);
    let steps = Steps { least: 0.0, most: top };
    let (mut scales, mut minima, mut pivots) = ([zero; G], [zero; G], [zero; G]);
    let (mut turning, mut shifting) = ([zero; G], [zero; G]);
    for g in 0..G {
        let line = grid.fit(tile.group::<N>(g), Offsets::NotPositive, effort);
        (scales[g], minima[g], pivots[g]) = (line.scale.max(0.0), zero - line.offset, line.pivot);
        [turning[g], shifting[g]] = line.stiffness;
    }
    let scale_unit = put_unit(out, units_at, fit_unit(Group::<S, G> { x: &scales, w: &turning }, steps, effort).abs());
    let to_scale_steps = scale_unit.inverse();
    let mut turned = minima;
    for g in 0..G {
        let stored = scale_unit * steps.level::<S>(scales[g] * to_scale_steps);
        turned[g] = (minima[g] + (stored - scales[g]) * pivots[g]).max(0.0);
    }
    let minimum_unit =
        put_unit(out, units_at + 2, fit_unit(Group::<S, G> { x: &turned, w: &shifting }, steps, effort).abs());
    let to_minimum_steps = minimum_unit.inverse();

    let tries = neighbours(effort);
    let (mut chosen, mut codes) = ([[zero.to_bits(); 2]; G], [zero.to_bits(); 256]);
    for g in 0..G {
        let (mut best_scale, mut best_minimum, mut least_error) = (zero, zero, zero + f32::INFINITY);
        for &scale_nudge in tries {
            let scale_steps = (scales[g] * to_scale_steps + scale_nudge).round_within(0.0, top);
            let stored = scale_unit * scale_steps;
            let minimum = minima[g] + (stored - scales[g]) * pivots[g];
            for &minimum_nudge in tries {
                let minimum_steps = (minimum * to_minimum_steps + minimum_nudge).round_within(0.0, top);
                let error = match tries.len() {
                    1 => zero,
                    _ => grid.error_at(tile.group::<N>(g), stored, -(minimum_unit * minimum_steps)),
                };
                let better = error.simd_lt(least_error);
                least_error = better.select(error, least_error);
                best_scale = better.select(scale_steps, best_scale);
                best_minimum = better.select(minimum_steps, best_minimum);
            }
        }
        chosen[g] = [best_scale.low_byte(), best_minimum.low_byte()];
        codes.as_chunks_mut().0[g] =
            grid.codes::<S, N>(tile.group(g).x, scale_unit * best_scale, -(minimum_unit * best_minimum));
    }
    (chosen, codes)
}

/// The integers that a group's scale or minimum can be.
#[derive(Clone, Copy)]
struct Steps {
    least: f32,
    most: f32,
}

impl Grid for Steps {
    #[inline(always)]
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        t.round_within(self.least, self.most)
    }

    #[inline(always)]
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S> {
        (self.level::<S>(t) - self.least).low_byte()
    }
}

/// The unit whose multiples come nearest to the groups' own fits. Where one group matters far more
/// than the rest, as under a huge input, that makes its fit exact.
#[inline(always)]
fn fit_unit<S: Simd, const G: usize>(fits: Group<S, G>, steps: Steps, effort: Effort) -> Floats<S> {
    let (largest, end) = (peak::<S>(fits.x), if steps.least < 0.0 { steps.least } else { steps.most });
    let starts = [0.0, 1.0, 2.0, 0.5, 3.0, 1.5, -0.4, 2.5].map(|short: f32| end - short * end.signum());
    match effort {
        Effort::Fast => largest * (1.0 / end),
        Effort::Normal => scale::fit(fits, steps, largest, &starts[..4]),
        Effort::Max => scale::fit(fits, steps, largest, &starts),
    }
}

/// What to add to an ideal number of steps so that rounding gives the integers around it.
#[inline(always)]
fn neighbours(effort: Effort) -> &'static [f32] {
    match effort {
        Effort::Fast => &[0.0],
        Effort::Normal => &[-0.5, 0.5],
        Effort::Max => &[-0.5, 0.5, -1.5, 1.5],
    }
}

/// Units are often subnormal f16s of a few bits. Rounding one down would clip the largest group, so
/// those are rounded away from zero; for larger units the nudge is too small to matter.
#[inline(always)]
fn put_unit<S: Simd>(out: &mut Packed<S>, byte: usize, unit: Floats<S>) -> Floats<S> {
    out.put_half(byte, (unit.abs() + SMALLEST_HALF * 0.499).copysign(unit + 0.0))
}

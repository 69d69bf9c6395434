//! Rounding a run of weights to a codebook at a given scale, and finding what that would cost at several.

use fearless_simd::prelude::*;

use super::scan::{Coarse, Costs, Fine, Scanner, radix};
use super::scheme::{RUN, Scheme, Signing};
use crate::format::simd::*;

/// A lane's four bytes each hold the cost of one.
pub const TRIALS: usize = 4;

/// Weights as a codebook sees them.
#[derive(Clone, Copy)]
pub struct Run<S: Simd> {
    /// With their signs taken off, where those are stored.
    x: [Floats<S>; RUN],
    /// The square root of how much each error counts.
    root_w: [Floats<S>; RUN],
    signs: Words<S>,
}

/// A scale, and what is added to the levels before it.
#[derive(Clone, Copy)]
pub struct Trial<S: Simd> {
    pub scale: Floats<S>,
    pub shift: Floats<S>,
}

#[derive(Clone, Copy)]
pub struct Rounded<S: Simd> {
    /// Each point's, in the codebook.
    pub indices: [Words<S>; 2],
    pub signs: Words<S>,
    /// What the run decodes to, over its scale.
    pub levels: [Floats<S>; RUN],
    pub error: Floats<S>,
}

impl<S: Simd> Run<S> {
    /// Where the minuses must be even and are not, one weight gets the wrong sign: the one for which that costs least.
    #[inline(always)]
    pub fn new(scheme: &Scheme, x: &[Floats<S>; RUN], root_w: &[Floats<S>; RUN]) -> Self {
        let simd = x[0].token();
        let mut run = Self { x: *x, root_w: *root_w, signs: Words::<S>::splat(simd, 0) };
        if scheme.has_shifts() {
            return run;
        }
        let (mut parity, mut cheapest) = (run.signs, Words::<S>::splat(simd, u32::MAX));
        for i in 0..RUN {
            run.x[i] = x[i].abs();
            run.signs |= flag::<S>(x[i].simd_lt(0.0), 1 << i);
            parity ^= flag::<S>(x[i].simd_lt(0.0), 8);
            // Positive floats sort as their bits do, which leaves room for the place.
            let cost = (run.x[i] * root_w[i] * root_w[i]).to_bits() & !7 | i as u32;
            cheapest = cheapest.min(cost);
        }
        if scheme.signing == Signing::Even {
            let flipped = cheapest & 7 | parity;
            for i in 0..RUN {
                let is_flipped = flipped.simd_eq(8 + i as u32);
                run.x[i] = is_flipped.select(-run.x[i], run.x[i]);
                run.signs ^= flag::<S>(is_flipped, 1 << i);
            }
        }
        run
    }
}

/// For a codebook whose points have `P` coordinates.
pub struct Rounder<'a, S: Simd, const P: usize> {
    pub scheme: &'a Scheme,
    coarse: Scanner<Coarse<S>>,
    fine: Scanner<Fine<S>>,
}

impl<'a, S: Simd, const P: usize> Rounder<'a, S, P> {
    #[inline(always)]
    pub fn new(simd: S, scheme: &'a Scheme) -> Self {
        let zero = Words::<S>::splat(simd, 0);
        Self { scheme, coarse: Scanner::new(Coarse(zero.bitcast())), fine: Scanner::new(Fine(zero)) }
    }

    /// The squared error that the nearest points would leave in each trial, to about a percent.
    #[inline(always)]
    pub fn errors(&mut self, run: &Run<S>, trials: &[Trial<S>; TRIALS]) -> [Floats<S>; TRIALS] {
        let simd = run.signs.token();
        let (unit, mut errors) =
            (self.unit(run, trials[TRIALS - 1].scale, 256.0 / P as f32), [splat(simd, 0.0); TRIALS]);
        let to_units = unit.inverse_above(1e-30);
        let mut levels = [[splat(simd, 0.0); 8]; TRIALS];
        for (levels, trial) in levels.iter_mut().zip(trials) {
            *levels = self.levels(trial);
        }
        for point in 0..RUN / P {
            let mut costs: Costs<_> = [Coarse::<S>(run.signs.bitcast()); 32];
            for i in 0..P {
                let root_w = run.root_w[point * P + i] * to_units;
                let mut bytes = [Words::<S>::splat(simd, 0); 8];
                for k in 0..TRIALS {
                    let (least, excess) = excesses::<S, P>(run.x[point * P + i], root_w, &levels[k], 255.0);
                    errors[k] += least;
                    for level in 0..radix(P) {
                        bytes[level] |= excess[level] << (8 * k as u32);
                    }
                }
                for level in 0..radix(P) {
                    costs[i * radix(P) + level] = Coarse(bytes[level].bitcast());
                }
            }
            let bytes: Words<S> = self.coarse.least::<S, P>(self.scheme.book, &costs).0.bitcast();
            for k in 0..TRIALS {
                errors[k] += (bytes >> (8 * k as u32) & 255).bitcast::<S::i32s>().to_float::<Floats<S>>();
            }
        }
        for error in &mut errors {
            *error *= unit * unit;
        }
        errors
    }

    #[inline(always)]
    pub fn nearest(&mut self, run: &Run<S>, trial: &Trial<S>) -> Rounded<S> {
        let (zero, bits) = (splat(run.signs.token(), 0.0), 16 / P);
        let (to_units, levels) =
            (self.unit(run, trial.scale, 2048.0 / P as f32).inverse_above(1e-30), self.levels(trial));
        let signs = run.signs | flag::<S>(trial.shift.simd_lt(0.0), 1);
        let mut rounded = Rounded::<S> { indices: [zero.to_bits(); 2], signs, levels: [zero; RUN], error: zero };
        for point in 0..RUN / P {
            let mut costs: Costs<_> = [Fine::<S>(run.signs); 32];
            for i in 0..P {
                let (x, root_w) = (run.x[point * P + i], run.root_w[point * P + i] * to_units);
                let (_, excess) = excesses::<S, P>(x, root_w, &levels, (0xffff / P) as f32);
                for level in 0..radix(P) {
                    costs[i * radix(P) + level] = Fine(excess[level] << 16u32 | (level << (bits * i)) as u32);
                }
            }
            let entry = self.fine.least::<S, P>(self.scheme.book, &costs).0 & 0xffff;
            for lane in 0..lane_count::<S>() {
                rounded.indices[point][lane] = self.scheme.book.index_of(entry[lane]);
            }
            for i in point * P..(point + 1) * P {
                let (number, mut level) = (entry >> (i % P * bits) as u32 & ((1 << bits) - 1), zero);
                for other in 0..radix(P) {
                    level = number.simd_eq(other as u32).select(trial.shift + self.scheme.levels[other], level);
                }
                let error = (run.x[i] - trial.scale * level) * run.root_w[i];
                rounded.error += error * error;
                rounded.levels[i] = (run.signs & (1 << i)).simd_eq(0).select(level, -level);
            }
        }
        rounded
    }

    #[inline(always)]
    fn levels(&self, trial: &Trial<S>) -> [Floats<S>; 8] {
        let mut levels = [trial.scale; 8];
        for level in 0..radix(P) {
            levels[level] *= trial.shift + self.scheme.levels[level];
        }
        levels
    }

    /// The scan counts in whole units. This is the root of one, if being a level away costs a typical weight `count`.
    #[inline(always)]
    fn unit(&self, run: &Run<S>, scale: Floats<S>, count: f32) -> Floats<S> {
        let mut total = run.root_w[0];
        for &root_w in &run.root_w[1..] {
            total += root_w;
        }
        total * scale * ((self.scheme.levels[1] - self.scheme.levels[0]) / RUN as f32 / count.sqrt())
    }
}

/// What a weight costs at its nearest level, and how much more at each, as a whole number up to `limit`.
#[inline(always)]
fn excesses<S: Simd, const P: usize>(
    x: Floats<S>,
    root_w: Floats<S>,
    levels: &[Floats<S>; 8],
    limit: f32,
) -> (Floats<S>, [Words<S>; 8]) {
    let (mut costs, mut excesses) = ([x; 8], [x.to_bits(); 8]);
    for level in 0..radix(P) {
        let error = (x - levels[level]) * root_w;
        costs[level] = error * error;
    }
    let mut least = costs[0];
    for level in 1..radix(P) {
        least = least.min(costs[level]);
    }
    for level in 0..radix(P) {
        excesses[level] = (costs[level] - (least - 0.5)).min(limit).to_int::<S::i32s>().bitcast();
    }
    (least, excesses)
}

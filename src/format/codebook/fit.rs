//! Choosing a block's scales.
//!
//! Each sub-block is tried at a few free scales, and the largest of the winners sets `d`. Each then tries the steps
//! around its own winner. Last, the points are found, and `d` is fitted to them.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::round::{Rounder, Run, TRIALS, Trial};
use super::scheme::{BLOCK, RUN, SHIFT, Scheme, Signing};
use crate::format::codec::Request;
use crate::format::simd::*;
use crate::format::{Effort, Encoded};

/// As for the scalar formats, it keeps the sums of squares finite.
const CLIP: f32 = 1e10;
/// Room above the largest free scale, which is known only to within its trials' spacing.
const HEADROOM: f32 = 1.05;
/// Of the largest sub-block.
const MOST_RUNS: usize = 4;

/// The free scales of each scan, over the one that the sub-block's RMS suggests.
const SPREADS: [[f32; TRIALS]; 2] = [[0.7, 0.9, 1.1, 1.3], [0.8, 1.0, 1.2, 1.45]];

pub fn encode_blocks(scheme: &Scheme, level: Level, request: Request<'_>, blocks: &mut [u8]) -> Encoded {
    match scheme.book.coordinates {
        8 => with_simd!(level, simd => encode_tiles::<_, 8>(simd, scheme, request, blocks)),
        _ => with_simd!(level, simd => encode_tiles::<_, 4>(simd, scheme, request, blocks)),
    }
}

#[inline(always)]
fn encode_tiles<S: Simd, const P: usize>(simd: S, scheme: &Scheme, request: Request<'_>, blocks: &mut [u8]) -> Encoded {
    let lanes = lane_count::<S>();
    let (mut tile, mut packed, mut rounder) = (Tile::new(simd), Packed::new(simd), Rounder::<S, P>::new(simd, scheme));
    let mut clamped_blocks = 0;
    let weights = request.weights.as_chunks::<BLOCK>().0.chunks(lanes);
    for (index, (weights, blocks)) in weights.zip(blocks.chunks_mut(lanes * scheme.block_bytes)).enumerate() {
        tile.load(weights, CLIP);
        if let Some(columns) = request.importance {
            tile.load_importance(columns.as_chunks().0, index * lanes);
        }
        tile.weigh(Emphasis::LargeWeights);
        Fit::new(&mut rounder, tile.group(0), request.effort).store(&mut packed);
        clamped_blocks += packed.drain_into(blocks, scheme.block_bytes);
    }
    Encoded { clamped_blocks }
}

struct Fit<'a, 'r, S: Simd, const P: usize> {
    rounder: &'a mut Rounder<'r, S, P>,
    scheme: &'r Scheme,
    block: Group<'a, S, BLOCK>,
    root_w: [Floats<S>; BLOCK],
    effort: Effort,
    zero: Floats<S>,
}

/// A sub-block's step, and each of its runs' shifts.
type Choice<S> = (Floats<S>, [Floats<S>; MOST_RUNS]);

impl<'a, 'r, S: Simd, const P: usize> Fit<'a, 'r, S, P> {
    #[inline(always)]
    fn new(rounder: &'a mut Rounder<'r, S, P>, block: Group<'a, S, BLOCK>, effort: Effort) -> Self {
        // Counted in full, a few important columns cost the rest of their points too much. So errors count by `w^(3/4)`.
        let mut root_w = *block.w;
        for w in &mut root_w {
            let eighth = w.sqrt().sqrt().sqrt();
            *w = eighth * eighth * eighth;
        }
        Self { scheme: rounder.scheme, rounder, block, root_w, effort, zero: splat(block.x[0].token(), 0.0) }
    }

    #[inline(always)]
    fn store(&mut self, out: &mut Packed<S>) {
        let (scheme, zero) = (self.scheme, self.zero);
        let mut scales = [zero; BLOCK / 16];
        for g in 0..BLOCK / scheme.sub_block {
            scales[g] = self.free_scale(g);
        }
        let d = largest_magnitude::<S>(&scales) * (HEADROOM / (2 * scheme.step_count - 1) as f32);
        let (mut xq, mut qq) = (zero, zero);
        for g in 0..BLOCK / scheme.sub_block {
            let (step, shifts) = self.choose(g, scales[g], d);
            scheme.steps.put::<S>(g, step.low_byte(), out);
            let odd = step * 2.0 + 1.0;
            for (run, shift) in self.runs(g).zip(shifts) {
                let rounded = self.rounder.nearest(&self.run(run), &Trial { scale: d * odd, shift });
                for i in 0..RUN {
                    let (x, w, q) = (self.block.x[run * RUN + i], self.block.w[run * RUN + i], rounded.levels[i] * odd);
                    (xq, qq) = (xq + w * x * q, qq + w * q * q);
                }
                for point in 0..RUN / P {
                    scheme.indices.put::<S>(run * RUN / P + point, rounded.indices[point], out);
                }
                scheme.signs.put::<S>(scheme.signs_of(run), rounded.signs, out);
            }
        }
        // Least squares shrinks the weights by a few percent. Making up for that measures worse, unlike in ggml's encoders.
        scheme.d.put::<S>(0, half_bits::<S>(out.checked_half(xq / qq)), out);
    }

    #[inline(always)]
    fn free_scale(&mut self, g: usize) -> Floats<S> {
        let (mut squares, mut total) = (self.zero, self.zero);
        // Weighted in full, one important column would decide the scale alone.
        for i in g * self.scheme.sub_block..(g + 1) * self.scheme.sub_block {
            squares += self.root_w[i] * self.block.x[i] * self.block.x[i];
            total += self.root_w[i];
        }
        let guess = (squares / total).sqrt() * self.scheme.scale_for_rms;
        let (mut best, mut least) = (guess, self.zero + f32::INFINITY);
        for spread in &SPREADS[..self.scans()] {
            let (mut trials, mut totals) =
                ([Trial::<S> { scale: guess, shift: self.zero }; TRIALS], [self.zero; TRIALS]);
            for k in 0..TRIALS {
                trials[k].scale *= spread[k];
            }
            for run in self.runs(g) {
                let errors = self.rounder.errors(&self.run(run), &trials);
                for k in 0..TRIALS {
                    totals[k] += errors[k];
                }
            }
            for k in 0..TRIALS {
                (best, least) = (totals[k].simd_lt(least).select(trials[k].scale, best), least.min(totals[k]));
            }
        }
        best
    }

    /// Tries the steps around `scale`, each with both shifts if the format has them.
    #[inline(always)]
    fn choose(&mut self, g: usize, scale: Floats<S>, d: Floats<S>) -> Choice<S> {
        let (scheme, zero) = (self.scheme, self.zero);
        let per_scan = if scheme.has_shifts() { TRIALS / 2 } else { TRIALS };
        let tried = (self.scans() * per_scan).max(1) as f32;
        let first =
            ((scale * d.inverse_above(1e-30) - tried) * 0.5).round_within(0.0, scheme.step_count as f32 - tried);
        let (mut least, (mut step, mut shifts)) = (zero + f32::INFINITY, (first, [self.shift_by_mean(g); MOST_RUNS]));
        for scan in 0..self.scans() {
            let (mut steps, mut trials) = ([first; TRIALS], [Trial::<S> { scale: zero, shift: zero }; TRIALS]);
            for k in 0..TRIALS {
                steps[k] += (scan * per_scan + k * per_scan / TRIALS) as f32;
                let shift = if scheme.has_shifts() { [SHIFT, -SHIFT][k % 2] } else { 0.0 };
                trials[k] = Trial { scale: d * (steps[k] * 2.0 + 1.0), shift: zero + shift };
            }
            let (mut totals, mut best_shifts) = ([zero; TRIALS], [[zero; MOST_RUNS]; TRIALS]);
            for (j, run) in self.runs(g).enumerate() {
                let errors = self.rounder.errors(&self.run(run), &trials);
                for k in 0..TRIALS {
                    let other = if scheme.signing == Signing::ShiftEachRun { k ^ 1 } else { k };
                    totals[k] += errors[k].min(errors[other]);
                    best_shifts[k][j] = errors[other].simd_lt(errors[k]).select(trials[other].shift, trials[k].shift);
                }
            }
            for k in 0..TRIALS {
                let is_better = totals[k].simd_lt(least);
                (least, step) = (least.min(totals[k]), is_better.select(steps[k], step));
                for j in 0..MOST_RUNS {
                    shifts[j] = is_better.select(best_shifts[k][j], shifts[j]);
                }
            }
        }
        (step, shifts)
    }

    /// The shift to take when none is tried.
    #[inline(always)]
    fn shift_by_mean(&self, g: usize) -> Floats<S> {
        if !self.scheme.has_shifts() {
            return self.zero;
        }
        let mut sum = self.zero;
        for i in g * self.scheme.sub_block..(g + 1) * self.scheme.sub_block {
            sum += self.block.w[i] * self.block.x[i];
        }
        sum.simd_lt(0.0).select(self.zero - SHIFT, self.zero + SHIFT)
    }

    /// How often each of the two searches scans the codebook.
    #[inline(always)]
    fn scans(&self) -> usize {
        match self.effort {
            Effort::Fast => 0,
            Effort::Normal => 1,
            Effort::Max => SPREADS.len(),
        }
    }

    #[inline(always)]
    fn runs(&self, g: usize) -> std::ops::Range<usize> {
        g * self.scheme.sub_block / RUN..(g + 1) * self.scheme.sub_block / RUN
    }

    #[inline(always)]
    fn run(&self, index: usize) -> Run<S> {
        Run::new(self.scheme, &self.block.x.as_chunks().0[index], &self.root_w.as_chunks().0[index])
    }
}

//! Choosing other points for blocks that keep their scales, as error feedback does.

use fearless_simd::prelude::*;

use super::round::{Rounder, Run, Trial};
use super::scheme::{BLOCK, RUN, SHIFT, Scheme, Signing};
use crate::format::simd::*;

impl Scheme {
    /// Rounds the run that starts at `column`, in every row of `blocks`. `targets` has one of its columns after another,
    /// and is left with what they decode to. `costs` says how much an error in each counts.
    pub fn recode(&self, blocks: &mut [u8], column: usize, costs: &[f32; RUN], targets: &mut [f32]) {
        match self.book.coordinates {
            8 => with_simd!(level(), simd => recode::<_, 8>(simd, self, blocks, column, costs, targets)),
            _ => with_simd!(level(), simd => recode::<_, 4>(simd, self, blocks, column, costs, targets)),
        }
    }
}

#[inline(always)]
fn recode<S: Simd, const P: usize>(
    simd: S,
    scheme: &Scheme,
    blocks: &mut [u8],
    column: usize,
    costs: &[f32; RUN],
    targets: &mut [f32],
) {
    let (rows, run, zero) = (targets.len() / RUN, column % BLOCK / RUN, splat(simd, 0.0));
    let (row_bytes, block_at) = (blocks.len() / rows, column / BLOCK * scheme.block_bytes);
    let (mut rounder, mut root_w) = (Rounder::<S, P>::new(simd, scheme), [zero; RUN]);
    let largest = costs.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    for i in 0..RUN {
        root_w[i] += (costs[i] / largest).sqrt();
    }
    for first in (0..rows).step_by(lane_count::<S>()) {
        let tile = first..rows.min(first + lane_count::<S>());
        let (mut x, mut trial) = ([zero; RUN], Trial::<S> { scale: zero, shift: zero });
        for (lane, row) in tile.clone().enumerate() {
            let block = &blocks[row * row_bytes + block_at..];
            let d = half::f16::from_bits(scheme.d.get(0, block) as u16).to_f32();
            trial.scale[lane] = d * (2 * scheme.steps.get(scheme.sub_block_of(run), block) + 1) as f32;
            if scheme.has_shifts() {
                trial.shift[lane] = [SHIFT, -SHIFT][scheme.signs.get(scheme.signs_of(run), block) as usize];
            }
            for i in 0..RUN {
                x[i][lane] = targets[i * rows + row];
            }
        }

        let weights = Run::new(scheme, &x, &root_w);
        let rounded = rounder.nearest(&weights, &trial);
        let mut other = rounded;
        if scheme.signing == Signing::ShiftEachRun {
            other = rounder.nearest(&weights, &Trial { shift: -trial.shift, ..trial });
        }
        for (lane, row) in tile.enumerate() {
            let best = if other.error[lane] < rounded.error[lane] { &other } else { &rounded };
            let block = &mut blocks[row * row_bytes + block_at..];
            for point in 0..RUN / P {
                scheme.indices.set(run * RUN / P + point, best.indices[point][lane], block);
            }
            scheme.signs.set(scheme.signs_of(run), best.signs[lane], block);
            for i in 0..RUN {
                targets[i * rows + row] = trial.scale[lane] * best.levels[i][lane];
            }
        }
    }
}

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

    /// Each point's levels in turn.
    pub fn points(&self) -> Vec<f32> {
        let bits = 16 / self.book.coordinates;
        let level = |entry: u16, i: usize| self.levels[usize::from(entry >> (i * bits)) % (1 << bits)];
        self.book.entries.iter().flat_map(|&entry| (0..self.book.coordinates).map(move |i| level(entry, i))).collect()
    }

    /// For a run of the block that `block` starts with.
    #[inline(always)]
    pub fn scale_and_shift(&self, block: &[u8], run: usize) -> [f32; 2] {
        let d = half::f16::from_bits(self.d.get(0, block) as u16).to_f32();
        let shift =
            if self.has_shifts() { [SHIFT, -SHIFT][self.signs.get(self.signs_of(run), block) as usize] } else { 0.0 };
        [d * (2 * self.steps.get(self.sub_block_of(run), block) + 1) as f32, shift]
    }

    /// A run of one point takes only the first index.
    #[inline(always)]
    pub fn set_run(&self, block: &mut [u8], run: usize, indices: [u32; 2], signs: u32) {
        let points = RUN / self.book.coordinates;
        (0..points).for_each(|point| self.indices.set(run * points + point, indices[point], block));
        self.signs.set(self.signs_of(run), signs, block);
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
            [trial.scale[lane], trial.shift[lane]] = scheme.scale_and_shift(&blocks[row * row_bytes + block_at..], run);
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
            scheme.set_run(block, run, [best.indices[0][lane], best.indices[1][lane]], best.signs[lane]);
            for i in 0..RUN {
                targets[i * rows + row] = trial.scale[lane] * best.levels[i][lane];
            }
        }
    }
}

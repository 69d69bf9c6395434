//! One- and two-bit codes under an f16 scale `d`, made for binary and ternary models.

use fearless_simd::prelude::*;

use super::legacy::{put_reference_scale, reference_nearest};
use crate::format::Effort;
use crate::format::bits::{f16_at, stream};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::search::grid::{Grid, Integers};
use crate::format::search::scale::ScaleSearch;
use crate::format::search::{Starts, exact};
use crate::format::simd::*;

/// `d`, a 1-bit stream. A set bit is `d`, a clear one `-d`.
pub struct Q1_0;

impl Decode<128, 18> for Q1_0 {
    #[inline(always)]
    fn decode(block: &[u8; 18], weights: &mut [f32; 128]) {
        let d = f16_at(block, 0);
        for (byte, weights) in block[2..].iter().zip(weights.as_chunks_mut::<8>().0) {
            for bit in 0..8 {
                weights[bit] = if byte & (1 << bit) == 0 { -d } else { d };
            }
        }
    }
}

impl Encode<128, 18> for Q1_0 {
    const LEVELS: Levels = Levels::Even(2);

    /// The codes do not depend on the scale, so the weighted mean magnitude is the best there is.
    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 128>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 128] {
        tile.weigh(Emphasis::None);
        let Group { x, w } = tile.group::<128>(0);
        let zero = splat(tile.simd(), 0.0);
        let (mut sum, mut total) = (zero, zero);
        let mut codes = [Words::<S>::splat(tile.simd(), 0); 128];
        for i in 0..128 {
            let w = if effort == Effort::Fast { zero + 1.0 } else { w[i] };
            sum += w * x[i].abs();
            total += w;
            codes[i] = flag::<S>(x[i].simd_ge(0.0), 1);
        }
        out.report_clamped(tile.clipped);
        out.put_half(0, sum / total);
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 128], out: &mut Packed<S>) {
        out.put_stream::<1>(2, codes, 0);
    }
}

/// `d`, a 2-bit stream. A weight is `(code - 1) * d`.
pub struct Q2_0;

/// Where the RMS goes. A negative `d` puts the fourth level below zero.
const Q2_0_STARTS: Starts<f32> =
    Starts { normal: 5, all: &[-0.85, 0.85, -0.6, 1.0, -1.0, 0.7, -0.75, 0.6, 0.9, 0.8, -0.9, -1.1] };

impl Decode<64, 18> for Q2_0 {
    #[inline(always)]
    fn decode(block: &[u8; 18], weights: &mut [f32; 64]) {
        decode_two_bits(block, weights);
    }
}

/// PrismML's: the same, with twice the weights under a scale.
pub struct Q2_0G128;

impl Decode<128, 34> for Q2_0G128 {
    #[inline(always)]
    fn decode(block: &[u8; 34], weights: &mut [f32; 128]) {
        decode_two_bits(block, weights);
    }
}

#[inline(always)]
fn decode_two_bits(block: &[u8], weights: &mut [f32]) {
    let d = f16_at(block, 0);
    for (i, weight) in weights.iter_mut().enumerate() {
        *weight = (f32::from(stream::<2>(&block[2..], i)) - 1.0) * d;
    }
}

impl Encode<64, 18> for Q2_0 {
    const LEVELS: Levels = Levels::Even(4);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 64>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 64] {
        fit_few_levels::<S, 64, 2>(tile, &Q2_0_STARTS, effort, out, 0)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 64], out: &mut Packed<S>) {
        out.put_stream::<2>(2, codes, 0);
    }
}

/// Stores `d` at `byte` for the levels from -1 to `MAX`, and returns the codes. `starts` are for the RMS.
#[inline(always)]
pub fn fit_few_levels<S: Simd, const W: usize, const MAX: i32>(
    tile: &mut Tile<S, W>,
    starts: &Starts<f32>,
    effort: Effort,
    out: &mut Packed<S>,
    byte: usize,
) -> [Words<S>; W] {
    let grid = Integers::<-1, MAX>;
    let largest = largest_magnitude::<S>(&tile.x);
    if effort == Effort::Fast {
        return reference_nearest::<S, W>(&tile.x, grid, put_reference_scale(out, byte, largest));
    }
    tile.weigh(Emphasis::LargeWeights);
    let mut search = ScaleSearch::new(tile.group::<W>(0));
    // First the rounding that suits weights that are nearly ternary.
    search.try_starts(grid, largest, &[1.0]);
    search.try_starts(grid, root_mean_square::<S>(&tile.x), starts.at(effort));
    grid.codes::<S, W>(&tile.x, out.put_half(byte, exact::scale_or::<S, W, _>(&tile.x, grid, search.scale)))
}

//! Four-bit codes into a table whose levels crowd around zero.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, u8x16, u8x32, u32x8};

use crate::format::Effort;
use crate::format::bits::{f16_at, split_nibbles, stream, u32_at};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::product::bytes::{half_at, level_bytes, look_up, nibbles};
use crate::format::product::{Sink, Unpack};
use crate::format::search::grid::Grid;
use crate::format::search::{Starts, exact, scale, two_level};
use crate::format::simd::*;

pub const LEVELS: [f32; 16] =
    [-127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0];

const LEVEL_BYTES: [u8; 16] = level_bytes(&LEVELS, 1.0);

#[rustfmt::skip]
const STARTS: Starts<f32> = Starts { normal: 7, all: &[
    -127.0, 114.0, -134.0, -109.0, -122.0, 120.0, 109.0, -130.0, -103.0, -138.0, 92.0, -119.0,
    -125.0, 124.0, -86.0, 117.0, -112.0, 112.0, -106.0, -132.0, 107.0, -140.0, 88.0, -98.0,
] };

/// [`LEVELS`], with a shortcut that is a third of the work of 15 comparisons.
#[derive(Clone, Copy)]
struct Table;

const ABOVE_LOWEST: [u8; 16] = {
    let mut table = [0; 16];
    let mut i = 0;
    while i < 16 {
        table[i] = (LEVELS[i] - LEVELS[0]) as u8;
        i += 1;
    }
    table
};

impl Table {
    /// The index of the nearest level, with its fraction, by a cubic that meets the boundaries to an eighth of a step.
    /// It stays between 0 and 16 for `t` within 140 of zero.
    #[inline(always)]
    fn place<S: Simd>(t: Floats<S>) -> Floats<S> {
        let square = t.mul_add_precise(-1.493_127_5e-6, -1.203_066_5e-5);
        square.mul_add_precise(t, 8.174_241e-2).mul_add_precise(t, 8.403_888)
    }

    #[inline(always)]
    fn above_lowest<S: Simd>(index: S::i32s) -> S::i32s {
        // The upper three bytes of each lane look up entry 0, which is 0.
        let table = S::u8s::block_splat(u8x16::simd_from(index.token(), ABOVE_LOWEST));
        table.swizzle_dyn_within_blocks(index.to_bytes()).bitcast()
    }
}

impl Grid for Table {
    #[inline(always)]
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        self.level_near::<S>(t.max(LEVELS[0]).min(LEVELS[15]))
    }

    #[inline(always)]
    fn level_near<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        Self::above_lowest::<S>(Self::place::<S>(t).to_int()).to_float::<Floats<S>>() + LEVELS[0]
    }

    #[inline(always)]
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S> {
        let below: S::i32s = (Self::place::<S>(t.max(LEVELS[0]).min(LEVELS[15])) - 0.5).min(14.0).to_int();
        let both: Floats<S> = (Self::above_lowest::<S>(below) + Self::above_lowest::<S>(below + 1)).to_float();
        below.cast_unsigned() + flag::<S>(t.simd_gt(both.mul_add_precise(0.5, LEVELS[0])), 1)
    }
}

impl exact::Whole for Table {
    const REACH: f32 = -LEVELS[0];
    const COUNT: usize = LEVELS.len();

    #[inline(always)]
    fn nth(index: usize) -> f32 {
        LEVELS[index]
    }
}

#[inline(always)]
fn decode_group(nibbles: &[u8], scale: f32, weights: &mut [f32; 32]) {
    // This quartic rounds to each of `LEVELS`. Indexing them would become a gather, which takes three times as long.
    let codes = split_nibbles(nibbles);
    for i in 0..32 {
        let code = f32::from(codes[i]);
        let level =
            (((1.586_042_8e-3 * code + 3.108_644e-2) * code - 1.371_927) * code + 24.173_83) * code - 126.567_01;
        weights[i] = scale * ((level + ROUNDER) - ROUNDER);
    }
}

/// f16 `d`, 16 bytes of nibbles. A weight is `d * LEVELS[code]`.
pub struct Iq4Nl;

impl Decode<32, 18> for Iq4Nl {
    #[inline(always)]
    fn decode(block: &[u8; 18], weights: &mut [f32; 32]) {
        decode_group(&block[2..], f16_at(block, 0), weights);
    }
}

impl Unpack<32, 18> for Iq4Nl {
    const BITS: u32 = 8;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 18], out: &mut impl Sink<S>) {
        out.run(0, look_up(&LEVEL_BYTES, nibbles(simd, &block[2..])), half_at(simd, block, 0), None);
    }
}

impl Encode<32, 18> for Iq4Nl {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        tile.weigh(Emphasis::LargeWeights);
        let d = scale::fit(tile.group::<32>(0), Table, peak::<S>(&tile.x), STARTS.at(effort));
        Table.codes::<S, 32>(&tile.x, out.put_half(0, exact::scale_or::<S, 32, _>(&tile.x, Table, d)))
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_split_nibbles(2, codes);
    }
}

/// f16 `d`; the high two bits, then the low four, of eight scales; 16 bytes of nibbles for each 32.
/// A weight is `d * (scale - 32) * LEVELS[code]`.
pub struct Iq4Xs;

impl Decode<256, 136> for Iq4Xs {
    #[inline(always)]
    fn decode(block: &[u8; 136], weights: &mut [f32; 256]) {
        let d = f16_at(block, 0);
        for (g, weights) in weights.as_chunks_mut().0.iter_mut().enumerate() {
            let steps = stream::<2>(&block[2..], g) << 4 | stream::<4>(&block[4..], g);
            decode_group(&block[8 + 16 * g..], d * (f32::from(steps) - 32.0), weights);
        }
    }
}

impl Unpack<256, 136> for Iq4Xs {
    const BITS: u32 = 8;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 136], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for g in 0..8 {
            codes[g] = look_up(&LEVEL_BYTES, nibbles(simd, &block[8 + 16 * g..]));
        }
        let groups = u32x8::simd_from(simd, [0, 1, 2, 3, 4, 5, 6, 7]);
        let low = u32x8::splat(simd, u32_at(block, 4)) >> (groups * 4) & 15;
        let steps = low | (u32x8::splat(simd, u32_at(block, 0) >> 12) >> (groups * 2)) & 48;
        out.span(codes, ((steps | steps << 16u32).bitcast::<i16x16<S>>() - 32, half_at(simd, block, 0)), None);
    }
}

impl Encode<256, 136> for Iq4Xs {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        tile.weigh(Emphasis::LargeWeights);
        let (scales, codes) = two_level::fit_scales::<S, 32, 8>(tile, Table, STARTS.at(effort), 32.0, effort, out, 0);
        for (g, &scale) in scales.iter().enumerate() {
            let steps = (scale + 32.0).low_byte();
            out.put(2, 2 * g, steps >> 4u32);
            out.put(4, 4 * g, steps & 15);
        }
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
            out.put_split_nibbles(8 + 16 * g, codes);
        }
    }
}

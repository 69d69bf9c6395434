//! ggml's first formats: 32 weights under an f16 scale `d`, and in the `_1` types an f16 minimum `m`.
//!
//! The low four bits of code `j` and of code `j + 16` share byte `j`. Fifth bits are a 1-bit stream.

use fearless_simd::prelude::*;

use crate::format::Effort;
use crate::format::bits::{f16_at, split_nibbles, u32_at};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::product::bytes::{flags, half_at, load, nibbles};
use crate::format::product::{Sink, Unpack};
use crate::format::search::affine::{self, AffineGrid, Offsets};
use crate::format::search::grid::{Grid, Integers};
use crate::format::search::{Starts, exact, scale};
use crate::format::simd::*;

/// `d`, 16 bytes of nibbles. A weight is `(code - 8) * d`.
pub struct Q4_0;

#[rustfmt::skip]
const Q4_0_STARTS: Starts<f32> = Starts { normal: 6, all: &[
    -8.0, -8.4, 7.2, -7.7, 6.9, -8.7, -8.2, 6.1, -7.9, 7.4, -8.5, 7.0, 6.7, -8.1, -8.9, 6.3, -8.3, -7.8, 5.9, -7.6,
] };

impl Decode<32, 18> for Q4_0 {
    #[inline(always)]
    fn decode(block: &[u8; 18], weights: &mut [f32; 32]) {
        let (d, codes) = (f16_at(block, 0), split_nibbles(&block[2..]));
        for i in 0..32 {
            weights[i] = (f32::from(codes[i]) - 8.0) * d;
        }
    }
}

impl Unpack<32, 18> for Q4_0 {
    const BITS: u32 = 4;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 18], out: &mut impl Sink<S>) {
        let d = half_at(simd, block, 0);
        out.run(0, nibbles(simd, &block[2..]), d, Some(8.0 * d));
    }
}

impl Encode<32, 18> for Q4_0 {
    const LEVELS: Levels = Levels::Even(16);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_centred::<S, -8, 7>(tile, &Q4_0_STARTS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_split_nibbles(2, codes);
    }
}

/// `d`, 4 bytes of fifth bits, 16 of nibbles. A weight is `(code - 16) * d`.
pub struct Q5_0;

#[rustfmt::skip]
const Q5_0_STARTS: Starts<f32> = Starts { normal: 6, all: &[
    -16.0, 15.1, -16.4, 14.1, -15.7, 14.8, 13.1, -16.2, 15.3, 13.8, -16.6, 14.3, -15.8, 12.2, 15.0, 12.7, 13.3, -16.1,
] };

impl Decode<32, 22> for Q5_0 {
    #[inline(always)]
    fn decode(block: &[u8; 22], weights: &mut [f32; 32]) {
        let (d, codes) = (f16_at(block, 0), five_bit_codes(&block[2..]));
        for i in 0..32 {
            weights[i] = (codes[i] - 16.0) * d;
        }
    }
}

impl Unpack<32, 22> for Q5_0 {
    const BITS: u32 = 5;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 22], out: &mut impl Sink<S>) {
        let (d, codes) =
            (half_at(simd, block, 0), nibbles(simd, &block[6..]) | flags::<S, false>(simd, u32_at(block, 2), 16));
        out.run(0, codes, d, Some(16.0 * d));
    }
}

impl Encode<32, 22> for Q5_0 {
    const LEVELS: Levels = Levels::Even(32);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_centred::<S, -16, 15>(tile, &Q5_0_STARTS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_stream::<1>(2, codes, 4);
        out.put_split_nibbles(6, codes);
    }
}

/// `d`, `m`, 16 bytes of nibbles. A weight is `code * d + m`.
pub struct Q4_1;

impl Decode<32, 20> for Q4_1 {
    #[inline(always)]
    fn decode(block: &[u8; 20], weights: &mut [f32; 32]) {
        let (d, m, codes) = (f16_at(block, 0), f16_at(block, 2), split_nibbles(&block[4..]));
        for i in 0..32 {
            weights[i] = f32::from(codes[i]) * d + m;
        }
    }
}

impl Unpack<32, 20> for Q4_1 {
    const BITS: u32 = 4;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 20], out: &mut impl Sink<S>) {
        out.run(0, nibbles(simd, &block[4..]), half_at(simd, block, 0), Some(-half_at(simd, block, 2)));
    }
}

impl Encode<32, 20> for Q4_1 {
    const LEVELS: Levels = Levels::Even(16);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_with_minimum(tile, &affine::FOUR_BITS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_split_nibbles(4, codes);
    }
}

/// `d`, `m`, 4 bytes of fifth bits, 16 of nibbles. A weight is `code * d + m`.
pub struct Q5_1;

impl Decode<32, 24> for Q5_1 {
    #[inline(always)]
    fn decode(block: &[u8; 24], weights: &mut [f32; 32]) {
        let (d, m, codes) = (f16_at(block, 0), f16_at(block, 2), five_bit_codes(&block[4..]));
        for i in 0..32 {
            weights[i] = codes[i] * d + m;
        }
    }
}

impl Unpack<32, 24> for Q5_1 {
    const BITS: u32 = 5;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 24], out: &mut impl Sink<S>) {
        let codes = nibbles(simd, &block[8..]) | flags::<S, false>(simd, u32_at(block, 4), 16);
        out.run(0, codes, half_at(simd, block, 0), Some(-half_at(simd, block, 2)));
    }
}

impl Encode<32, 24> for Q5_1 {
    const LEVELS: Levels = Levels::Even(32);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_with_minimum(tile, &affine::FIVE_BITS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_stream::<1>(4, codes, 4);
        out.put_split_nibbles(8, codes);
    }
}

/// `d`, 32 signed bytes. A weight is `code * d`.
pub struct Q8_0;

const Q8_0_STARTS: Starts<f32> =
    Starts { normal: 4, all: &[127.0, 126.0, 125.0, 124.0, 123.0, 122.0, 121.0, 120.0, 119.0, 118.0, 117.0, 116.0] };

impl Decode<32, 34> for Q8_0 {
    #[inline(always)]
    fn decode(block: &[u8; 34], weights: &mut [f32; 32]) {
        let d = f16_at(block, 0);
        for i in 0..32 {
            weights[i] = f32::from(block[2 + i].cast_signed()) * d;
        }
    }
}

impl Unpack<32, 34> for Q8_0 {
    const BITS: u32 = 8;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 34], out: &mut impl Sink<S>) {
        out.run(0, load(simd, &block[2..]), half_at(simd, block, 0), None);
    }
}

impl Encode<32, 34> for Q8_0 {
    /// -128 stays unused: some kernels negate codes within a byte.
    const LEVELS: Levels = Levels::Even(255);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        let grid = Integers::<-127, 127>;
        let largest = largest_magnitude::<S>(&tile.x);
        if effort == Effort::Fast {
            return reference_nearest::<S, 32>(&tile.x, grid, put_reference_scale(out, 0, largest / 127.0));
        }
        tile.weigh(Emphasis::None);
        let d = scale::fit(tile.group::<32>(0), grid, largest, Q8_0_STARTS.at(effort));
        grid.codes::<S, 32>(&tile.x, out.put_half(0, exact::scale_or::<S, 32, _>(&tile.x, grid, d)))
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        let mut signed = *codes;
        for code in &mut signed {
            *code = (*code + 129) & 0xff;
        }
        out.put_bytes::<8>(2, 0, &signed, 0);
    }
}

#[inline(always)]
fn five_bit_codes(bytes: &[u8]) -> [f32; 32] {
    let fifth_bits = u32_at(bytes, 0);
    let nibbles = split_nibbles(&bytes[4..]);
    let mut codes = [0.0; 32];
    for i in 0..32 {
        codes[i] = f32::from(nibbles[i]) + if fifth_bits & (1 << i) == 0 { 0.0 } else { 16.0 };
    }
    codes
}

/// Stores `d` and returns its inverse. As in ggml, that is of `d` before it is rounded.
#[inline(always)]
pub fn put_reference_scale<S: Simd>(out: &mut Packed<S>, byte: usize, d: Floats<S>) -> Floats<S> {
    out.put_half(byte, d);
    d.max(-LARGEST_HALF - 16.0).min(LARGEST_HALF + 16.0).inverse_above(f32::MIN_POSITIVE)
}

/// Stores `d` for a grid from `MIN` to `MAX`, and returns the codes.
#[inline(always)]
fn fit_centred<S: Simd, const MIN: i32, const MAX: i32>(
    tile: &mut Tile<S, 32>,
    starts: &Starts<f32>,
    effort: Effort,
    out: &mut Packed<S>,
) -> [Words<S>; 32] {
    let peak = peak::<S>(&tile.x);
    if effort == Effort::Fast {
        let inverse = put_reference_scale(out, 0, peak / MIN as f32);
        return reference_codes::<S>(&tile.x, splat(tile.simd(), 0.0), inverse, 0.5 - MIN as f32, (MAX - MIN) as f32);
    }
    tile.weigh(Emphasis::LargeWeights);
    let grid = Integers::<MIN, MAX>;
    let d = scale::fit(tile.group::<32>(0), grid, peak, starts.at(effort));
    grid.codes::<S, 32>(&tile.x, out.put_half(0, exact::scale_or::<S, 32, _>(&tile.x, grid, d)))
}

/// Stores `d` and `m`, and returns the codes.
#[inline(always)]
fn fit_with_minimum<S: Simd>(
    tile: &mut Tile<S, 32>,
    grid: &AffineGrid,
    effort: Effort,
    out: &mut Packed<S>,
) -> [Words<S>; 32] {
    // Clipping both ends alike would leave an empty range, and a scale that fits.
    out.report_clamped(tile.clipped);
    if effort == Effort::Fast {
        let (least, greatest) = extremes::<S>(&tile.x);
        let inverse = put_reference_scale(out, 0, (greatest - least) / grid.top);
        out.put_half(2, least);
        return reference_codes::<S>(
            &tile.x,
            least.max(-LARGEST_HALF - 16.0).min(LARGEST_HALF + 16.0),
            inverse,
            0.5,
            grid.top,
        );
    }
    tile.weigh(Emphasis::LargeWeights);
    let line = grid.fit(tile.group::<32>(0), Offsets::Any, effort);
    let d = out.put_half(0, line.scale);
    let m = out.put_half(2, line.offset + (line.scale - d) * line.pivot);
    grid.codes::<S, 32>(&tile.x, d, m)
}

/// ggml's rounding: add `bias`, then truncate.
#[inline(always)]
fn reference_codes<S: Simd>(
    x: &[Floats<S>; 32],
    least: Floats<S>,
    inverse: Floats<S>,
    bias: f32,
    top: f32,
) -> [Words<S>; 32] {
    let mut codes = [Words::<S>::splat(least.token(), 0); 32];
    for i in 0..32 {
        codes[i] = ((x[i] - least) * inverse + bias).max(0.0).min(top).to_int::<S::i32s>().cast_unsigned();
    }
    codes
}

/// ggml's other rounding: to the nearest, with ties away from zero.
#[inline(always)]
pub fn reference_nearest<S: Simd, const N: usize>(
    x: &[Floats<S>; N],
    grid: impl Grid,
    inverse: Floats<S>,
) -> [Words<S>; N] {
    let mut codes = [Words::<S>::splat(inverse.token(), 0); N];
    for i in 0..N {
        codes[i] = grid.code::<S>((x[i] * inverse).round());
    }
    codes
}

//! q4_polar: 128 weights, Hadamard-transformed, as 4-bit codes into the Lloyd-Max levels of a Gaussian.
//!
//! A block is an f16 `d`, a 4-bit stream, and 16 bytes for the QJL correction, of which one bit is used.

#![expect(clippy::excessive_precision, reason = "the tables are as published")]

use fearless_simd::prelude::*;

use super::hadamard::{self, mirrored};
use crate::format::Effort;
use crate::format::bits::f16_at;
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::product::bytes::{field, half_at, level_bytes, load, look_up};
use crate::format::product::{Sink, Unpack};
use crate::format::search::grid::{Codebook, Grid, mirror_codes, take_signs};
use crate::format::search::{Starts, scale};
use crate::format::simd::*;

const MAGNITUDES: [f32; 8] =
    [0.1317577823, 0.3978971029, 0.6723921169, 0.9626409783, 1.279739752, 1.643041510, 2.093562707, 2.754354807];
pub const LEVELS: [f32; 16] = mirrored(&MAGNITUDES);

/// Times this, the levels are nearest to whole bytes: 0.4% off, where rounding to them leaves an error of 10%.
const TO_BYTES: f32 = 44.557;
const LEVEL_BYTES: [u8; 16] = level_bytes(&LEVELS, TO_BYTES);

const REFERENCE_BOUNDARIES: [f32; 15] = {
    let mut boundaries =
        mirrored(&[0.2648274426, 0.5351446099, 0.8175165476, 1.121190365, 1.461390631, 1.868302108, 2.423958757]);
    boundaries[7] = 4.996003611e-16;
    boundaries
};

/// Where the RMS goes.
#[rustfmt::skip]
const STARTS: Starts<f32> = Starts { normal: 7, all: &[
    1.03, 0.91, 1.16, 1.26, 0.82, 1.09, 0.97, 1.21, 0.76, 1.35, 0.86, 1.12,
    0.94, 1.0, 1.06, 1.29, 0.89, 1.18, 0.71, 0.8, 1.14, 1.23, 0.84, 0.96,
] };

/// `0.5 / sqrt(128)`, with signs from a xorshift generator seeded with 42.
const QJL_CORRECTION: [f32; 128] = {
    let magnitude = f32::from_bits(0x3d35_04f3);
    let mut correction = [0.0; 128];
    let (mut state, mut i) = (42u32, 0);
    while i < 128 {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        correction[i] = if state & 1 == 1 { magnitude } else { -magnitude };
        i += 1;
    }
    correction
};

/// `H(q)`. A block's product with `q` is `d / 128` times that of its levels with this.
pub fn rotate_input(input: &mut [f32]) {
    input.as_chunks_mut::<128>().0.iter_mut().for_each(hadamard::transform);
}

/// Decoded without the QJL correction, as runtimes do.
pub struct Polar;

/// Decoded with it. That raises the error by 7%, so qtool reads this and never writes it.
pub struct PolarQjl;

impl Decode<128, 82> for Polar {
    #[inline(always)]
    fn decode(block: &[u8; 82], weights: &mut [f32; 128]) {
        look_up_levels(block, weights);
        rotate_back(f16_at(block, 0), weights);
    }
}

impl Decode<128, 82> for PolarQjl {
    #[inline(always)]
    fn decode(block: &[u8; 82], weights: &mut [f32; 128]) {
        look_up_levels(block, weights);
        let sign = if block[66] & 1 == 1 { 1.0 } else { -1.0 };
        for i in 0..128 {
            weights[i] += sign * QJL_CORRECTION[i];
        }
        rotate_back(f16_at(block, 0), weights);
    }
}

#[inline(always)]
fn look_up_levels(block: &[u8; 82], levels: &mut [f32; 128]) {
    for (byte, pair) in block[2..66].iter().zip(levels.as_chunks_mut().0) {
        *pair = [LEVELS[usize::from(byte & 15)], LEVELS[usize::from(byte >> 4)]];
    }
}

#[inline(always)]
fn rotate_back(d: f32, values: &mut [f32; 128]) {
    hadamard::transform(values);
    for value in values {
        *value = *value * (1.0 / 128.0) * d;
    }
}

impl Unpack<128, 82> for Polar {
    const BITS: u32 = 8;
    const FACTOR: f32 = 1.0 / (128.0 * TO_BYTES);

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 82], out: &mut impl Sink<S>) {
        let scale = half_at(simd, block, 0);
        for half in 0..2 {
            let bytes = load(simd, &block[2 + 32 * half..]);
            let (first, second) = field(bytes, 0, 4, 0).interleave(field(bytes, 4, 4, 0));
            out.run(2 * half, look_up(&LEVEL_BYTES, first), scale, None);
            out.run(2 * half + 1, look_up(&LEVEL_BYTES, second), scale, None);
        }
    }
}

impl Encode<128, 82> for Polar {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 128>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 128] {
        if effort == Effort::Fast { encode_reference(tile, out) } else { encode_searching(tile, effort, out) }
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 128], out: &mut Packed<S>) {
        out.put_stream::<4>(2, codes, 0);
    }
}

#[inline(always)]
fn encode_searching<S: Simd>(tile: &mut Tile<S, 128>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 128] {
    let grid = Codebook(MAGNITUDES);
    hadamard::transform(&mut tile.x);
    let negative = take_signs::<S, 128>(&mut tile.x);
    tile.weigh(Emphasis::Rotated);
    let d = scale::fit(tile.group::<128>(0), grid, root_mean_square::<S>(&tile.x), STARTS.at(effort));
    let mut codes = grid.codes::<S, 128>(&tile.x, out.put_half(0, d));
    mirror_codes::<S>(&mut codes, &negative, 8);
    codes
}

/// `d` is the block's norm, summed in f64.
#[inline(always)]
fn encode_reference<S: Simd>(tile: &mut Tile<S, 128>, out: &mut Packed<S>) -> [Words<S>; 128] {
    let zero = S::f64s::splat(tile.simd(), 0.0);
    let (mut low_sums, mut high_sums) = (zero, zero);
    for x in &tile.x {
        let (low, high) = x.widen();
        low_sums += low * low;
        high_sums += high * high;
    }
    let norm: Floats<S> = low_sums.sqrt().narrow(high_sums.sqrt());
    out.put_half(0, norm);
    let inverse = norm.min(LARGEST_HALF + 16.0).inverse_above(1e-10);
    for x in &mut tile.x {
        *x *= inverse;
    }
    hadamard::transform(&mut tile.x);

    let mut codes = [Words::<S>::splat(tile.simd(), 0); 128];
    for i in 0..128 {
        for boundary in REFERENCE_BOUNDARIES {
            codes[i] += flag::<S>(tile.x[i].simd_gt(boundary), 1);
        }
    }
    codes
}

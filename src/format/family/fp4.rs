//! Four-bit floats (E2M1): in MXFP4, 32 under a power of two, the byte `e`; in NVFP4, 16 under an 8-bit float.

use fearless_simd::prelude::*;

use crate::format::Effort;
use crate::format::bits::{split_nibbles, stream};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::search::grid::{Codebook, Grid, take_signs};
use crate::format::search::{Starts, scale};
use crate::format::simd::*;

/// Twice the E2M1 magnitudes. Bit 3 of a code is its sign.
const MAGNITUDES: [f32; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0];
const LEVELS: [f32; 16] = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 0.0, -1.0, -2.0, -3.0, -4.0, -6.0, -8.0, -12.0];

/// `12 * 2^124`: the largest weight that a block decodes to without overflowing an f32.
const LARGEST: f32 = f32::from_bits(0x7f40_0000);

/// `2^(e - 128)`, half the scale.
#[inline(always)]
fn half_scale(e: u8) -> f32 {
    f32::from_bits(if e < 2 { 0x0020_0000 << e } else { u32::from(e - 1) << 23 })
}

/// As ggml has it, with code 8 as +0.
#[inline(always)]
fn ggml_level(code: u8) -> f32 {
    let magnitude = MAGNITUDES[usize::from(code & 7)];
    if code > 8 { -magnitude } else { magnitude }
}

/// Four scales (unsigned E4M3, with 0x7f for zero), then 8 bytes for each run of 16: code `j` and code `j + 8`.
pub struct Nvfp4;

impl Decode<64, 36> for Nvfp4 {
    #[inline(always)]
    fn decode(block: &[u8; 36], weights: &mut [f32; 64]) {
        for (run, weights) in weights.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            let (exponent, mantissa) = (block[run] >> 3 & 15, f32::from(block[run] & 7));
            let scale = match exponent {
                _ if block[run] == 0x7f => 0.0,
                0 => mantissa / 512.0,
                _ => (8.0 + mantissa) * f32::from(1u16 << exponent) / 1024.0,
            };
            for (i, weight) in weights.iter_mut().enumerate() {
                *weight = ggml_level(block[4 + 8 * run + i % 8] >> (i / 8 * 4) & 15) * (scale / 2.0);
            }
        }
    }
}

/// Where the largest weight of a run goes. Trying every magnitude finds any scale that is exact.
const NVFP4_STARTS: Starts<f32> =
    Starts { normal: 10, all: &[12.0, 8.0, 6.0, 4.0, 3.0, 2.0, 1.0, 13.2, 10.9, 8.8, 14.5, 9.8, 7.3] };

const LARGEST_E4M3: f32 = 448.0;

impl Encode<64, 36> for Nvfp4 {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 64>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 64] {
        let grid = Codebook(MAGNITUDES);
        let negative = take_signs::<S, 64>(&mut tile.x);
        tile.weigh(Emphasis::LargeWeights);
        let mut codes = [Words::<S>::splat(tile.simd(), 0); 64];
        for run in 0..4 {
            let group = tile.group::<16>(run);
            let largest = largest_magnitude::<S>(group.x);
            out.report_clamped(largest.simd_gt(6.5 * LARGEST_E4M3));
            let mut best = reference_e4m3::<S>(largest / 6.0);
            if effort != Effort::Fast {
                let mut least_error = largest + f32::INFINITY;
                for &start in NVFP4_STARTS.at(effort) {
                    let byte = nearest_e4m3::<S>(largest * (2.0 / start));
                    let error = scale::error_at(group, grid, e4m3::<S>(byte) * 0.5);
                    let better = error.simd_lt(least_error);
                    least_error = better.select(error, least_error);
                    best = better.select(byte, best);
                }
            }
            out.put(run, 0, best);
            codes.as_chunks_mut().0[run] = grid.codes_by_distance::<S, 16>(group.x, e4m3::<S>(best) * 0.5);
        }
        add_signs::<S>(&mut codes, &negative);
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 64], out: &mut Packed<S>) {
        for (half_run, codes) in codes.as_chunks::<8>().0.iter().enumerate() {
            out.put_bytes::<4>(4 + half_run / 2 * 8, half_run % 2 * 4, codes, 0);
        }
    }
}

/// The byte of the nearest unsigned E4M3, with ties upwards.
#[inline(always)]
fn nearest_e4m3<S: Simd>(value: Floats<S>) -> Words<S> {
    let value = value.min(LARGEST_E4M3);
    let subnormal = (value * 512.0 + 0.5).to_int::<S::i32s>().cast_unsigned();
    value.simd_lt(1.0 / 64.0).select(subnormal, ((value.to_bits() + (1 << 19)) >> 20u32) - 960)
}

/// ggml never rounds a subnormal up to a normal value, and takes all of the top exponent for its largest.
#[inline(always)]
fn reference_e4m3<S: Simd>(value: Floats<S>) -> Words<S> {
    let byte = nearest_e4m3::<S>(value);
    let byte = byte.simd_ge(0x78).select(Words::<S>::splat(value.token(), 0x7e), byte);
    value.simd_lt(1.0 / 64.0).select(byte.min(7), byte)
}

#[inline(always)]
fn e4m3<S: Simd>(byte: Words<S>) -> Floats<S> {
    let subnormal = byte.cast_signed().to_float::<Floats<S>>() / 512.0;
    byte.simd_lt(8).select(subnormal, Floats::<S>::from_bits((byte + 960) << 20u32))
}

/// ggml's layout: `e`, then code `j` and code `j + 16` in byte `j`.
pub struct Mxfp4;

impl Decode<32, 17> for Mxfp4 {
    #[inline(always)]
    fn decode(block: &[u8; 17], weights: &mut [f32; 32]) {
        let h = half_scale(block[0]);
        for (weight, code) in weights.iter_mut().zip(split_nibbles(&block[1..])) {
            *weight = ggml_level(code) * h;
        }
    }
}

impl Encode<32, 17> for Mxfp4 {
    const CLIP: f32 = LARGEST;
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_exponent(tile, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_split_nibbles(1, codes);
    }
}

/// The layout of the OCP MX specification and of gpt-oss checkpoints: `e`, then a 4-bit stream.
/// Here code 8 is -0, and an `e` of 255 makes the block NaN.
pub struct Mxfp4Interleaved;

impl Decode<32, 17> for Mxfp4Interleaved {
    #[inline(always)]
    fn decode(block: &[u8; 17], weights: &mut [f32; 32]) {
        let h = if block[0] == 255 { f32::NAN } else { half_scale(block[0]) };
        for (i, weight) in weights.iter_mut().enumerate() {
            let code = stream::<4>(&block[1..], i);
            let magnitude = MAGNITUDES[usize::from(code & 7)];
            *weight = if code >= 8 { -magnitude } else { magnitude } * h;
        }
    }
}

impl Encode<32, 17> for Mxfp4Interleaved {
    const CLIP: f32 = LARGEST;
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        fit_exponent(tile, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        out.put_stream::<4>(1, codes, 0);
    }
}

/// Stores `e` and returns the codes.
#[inline(always)]
fn fit_exponent<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
    let grid = Codebook(MAGNITUDES);
    out.report_clamped(tile.clipped);
    let negative = take_signs::<S, 32>(&mut tile.x);
    let largest = largest_magnitude::<S>(&tile.x);

    let mut e = (largest.to_bits() >> 23u32).max(2) - 2;
    if effort == Effort::Fast {
        for lane in 0..lane_count::<S>() {
            // The reference rounds the logarithm to f32, so just under a power of two counts as it.
            e[lane] = ((f64::from(largest[lane]).log2() as f32).floor() + 125.0).max(0.0) as u32;
        }
    }
    // From here on, in units of `2^(e - 128)`. Its inverse can overflow, so it takes two factors.
    let half_inverse = Floats::<S>::from_bits(((!e & 0xff) - 1) << 23u32);
    for x in &mut tile.x {
        *x = *x * half_inverse * 2.0;
    }

    let one = splat(tile.simd(), 1.0);
    let (mut best, mut best_e) = (one, e);
    if effort != Effort::Fast {
        tile.weigh(Emphasis::LargeWeights);
        let mut least_error = scale::error_at(tile.group::<32>(0), grid, one);
        for (factor, other_e) in [(2.0, e + 1), (0.5, e - 1)] {
            let error = scale::error_at(tile.group::<32>(0), grid, one * factor);
            let better = error.simd_lt(least_error) & other_e.simd_lt(255);
            least_error = better.select(error, least_error);
            best = better.select(one * factor, best);
            best_e = better.select(other_e, best_e);
        }
    }
    out.put(0, 0, best_e);

    let mut codes = grid.codes::<S, 32>(&tile.x, best);
    add_signs::<S>(&mut codes, &negative);
    codes
}

#[inline(always)]
fn add_signs<S: Simd>(codes: &mut [Words<S>], negative: &[S::mask32s]) {
    for (code, &negative) in codes.iter_mut().zip(negative) {
        *code |= flag::<S>(negative & code.simd_gt(0), 8);
    }
}

//! turbo3: 128 weights, rotated by a Hadamard transform between two sets of fixed signs, as 3-bit
//! codes into the Lloyd-Max levels of a Gaussian.
//!
//! A block is four parts of 32 weights, each an f16 `d`, a 2-bit stream of the codes' low bits and a
//! 1-bit stream of their high bit.

use fearless_simd::prelude::*;

use super::hadamard::{self, mirrored, signs};
use crate::format::Effort;
use crate::format::bits::{f16_at, stream, u32_at};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::product::bytes::{bit_pairs, flags, half_at, level_bytes, look_up};
use crate::format::product::{Sink, Unpack};
use crate::format::search::grid::{Codebook, Grid, mirror_codes, take_signs};
use crate::format::search::{Starts, scale};
use crate::format::simd::*;

const PART_BYTES: usize = 14;

const MAGNITUDES: [f32; 4] = [0.021460, 0.065717, 0.117832, 0.190685];
pub const LEVELS: [f32; 8] = mirrored(&MAGNITUDES);
/// Those of TheTom's fork since June 2026.
pub const LEVELS_V2: [f32; 8] = mirrored(&[0.021663, 0.066822, 0.118786, 0.190207]);
/// Times this, the levels are nearest to whole bytes: 0.15% off.
const TO_BYTES: f32 = 654.4;
const LEVEL_BYTES: [u8; 16] = level_bytes(&LEVELS, TO_BYTES);
const REFERENCE_BOUNDARIES: [f32; 7] = mirrored(&[0.043589, 0.091775, 0.154259]);

/// `1 / sqrt(128)`, which makes the transform a rotation.
const NORMALISER: f32 = 0.088_388_346;
const SIGNS_BEFORE: [f32; 128] = signs(
    "-++--+-+--+++++++-+-+--+++-++--- -++-++-+-++--+-++++-----+-++++-+ \
     --+---+---+---+++--+++--++-++-+- -++-+-+-++++-+-++-++-----++-++-+",
);
const SIGNS_AFTER: [f32; 128] = signs(
    "++++-++-+---+---++--+-+-+--+-+++ ++---+------+++-+-+++--+------++ \
     +-+----+-+-+--++-+-++-+----+--+- +-+++--+-+-++--+-+-++-+-+-----+-",
);

/// Where the RMS of a part goes.
#[rustfmt::skip]
const STARTS: Starts<f32> = Starts { normal: 6, all: &[
    0.092, 0.075, 0.11, 0.065, 0.083, 0.1, 0.122, 0.058, 0.07, 0.087,
    0.105, 0.13, 0.079, 0.116, 0.096, 0.055, 0.061, 0.09, 0.073, 0.103,
] };

/// Rotates 128 floats, or 128 vectors lane by lane. With the signs swapped, it rotates back.
#[inline(always)]
fn rotate<T>(values: &mut [T; 128], before: &[f32; 128], after: &[f32; 128])
where
    T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T> + std::ops::MulAssign<f32>,
{
    for i in 0..128 {
        values[i] *= before[i];
    }
    hadamard::transform(values);
    for i in 0..128 {
        values[i] *= NORMALISER * after[i];
    }
}

/// `R(q)`. A block's product with `q` is that of its scaled levels with this.
pub fn rotate_input(input: &mut [f32]) {
    input.as_chunks_mut().0.iter_mut().for_each(|block| rotate(block, &SIGNS_BEFORE, &SIGNS_AFTER));
}

pub struct Turbo3;

impl Decode<128, 56> for Turbo3 {
    #[inline(always)]
    fn decode(block: &[u8; 56], weights: &mut [f32; 128]) {
        for (part, weights) in block.as_chunks::<PART_BYTES>().0.iter().zip(weights.as_chunks_mut::<32>().0) {
            decode_part(part, &LEVELS, weights);
        }
        rotate(weights, &SIGNS_AFTER, &SIGNS_BEFORE);
    }
}

/// TheTom's layout: one part of 128 weights.
pub struct Turbo3B128<const V2: bool>;

impl<const V2: bool> Decode<128, 50> for Turbo3B128<V2> {
    #[inline(always)]
    fn decode(block: &[u8; 50], weights: &mut [f32; 128]) {
        decode_part(block, if V2 { &LEVELS_V2 } else { &LEVELS }, weights);
        rotate(weights, &SIGNS_AFTER, &SIGNS_BEFORE);
    }
}

#[inline(always)]
fn decode_part<const N: usize>(part: &[u8], levels: &[f32; 8], rotated: &mut [f32; N]) {
    let d = f16_at(part, 0);
    for i in 0..N {
        let code = stream::<2>(&part[2..], i) | stream::<1>(&part[2 + N / 4..], i) << 2;
        rotated[i] = levels[usize::from(code)] * d;
    }
}

impl Unpack<128, 56> for Turbo3 {
    const BITS: u32 = 8;
    const FACTOR: f32 = 1.0 / TO_BYTES;
    const IS_IN_COLUMNS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 56], out: &mut impl Sink<S>) {
        for (run, part) in block.as_chunks::<PART_BYTES>().0.iter().enumerate() {
            let low_bits = u64::from(u32_at(part, 2)) | u64::from(u32_at(part, 6)) << 32;
            let codes = bit_pairs(simd, low_bits) | flags::<S, true>(simd, u32_at(part, 10), 4);
            out.run(run, look_up(&LEVEL_BYTES, codes), half_at(simd, part, 0), None);
        }
    }
}

impl Encode<128, 56> for Turbo3 {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 128>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 128] {
        if effort == Effort::Fast { encode_reference(tile, out) } else { encode_searching(tile, effort, out) }
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 128], out: &mut Packed<S>) {
        for (part, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
            out.put_stream::<2>(part * PART_BYTES + 2, codes, 0);
            out.put_stream::<1>(part * PART_BYTES + 10, codes, 2);
        }
    }
}

/// Fits each part's scale separately, which lowers the error by an eighth.
#[inline(always)]
fn encode_searching<S: Simd>(tile: &mut Tile<S, 128>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 128] {
    let grid = Codebook(MAGNITUDES);
    rotate(&mut tile.x, &SIGNS_BEFORE, &SIGNS_AFTER);
    let negative = take_signs::<S, 128>(&mut tile.x);
    tile.weigh(Emphasis::Rotated);
    let mut codes = [Words::<S>::splat(tile.simd(), 0); 128];
    for (part, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let group = tile.group::<32>(part);
        let d = scale::fit(group, grid, root_mean_square::<S>(group.x), STARTS.at(effort));
        *codes = grid.codes::<S, 32>(group.x, out.put_half(part * PART_BYTES, d));
    }
    mirror_codes::<S>(&mut codes, &negative, 4);
    codes
}

/// Four equal scales that keep the block's norm, which is what key caches in other runtimes expect.
#[inline(always)]
fn encode_reference<S: Simd>(tile: &mut Tile<S, 128>, out: &mut Packed<S>) -> [Words<S>; 128] {
    let norm = sum_of_squares::<S>(&tile.x).sqrt();
    let inverse = norm.inverse_above(1e-10);
    for x in &mut tile.x {
        *x *= inverse;
    }
    rotate(&mut tile.x, &SIGNS_BEFORE, &SIGNS_AFTER);

    let mut codes = [Words::<S>::splat(tile.simd(), 0); 128];
    for (x, code) in tile.x.iter_mut().zip(&mut codes) {
        let mut level = splat(norm.token(), LEVELS[0]);
        for (boundary, above) in REFERENCE_BOUNDARIES.into_iter().zip(&LEVELS[1..]) {
            let reached = x.simd_ge(boundary);
            *code += flag::<S>(reached, 1);
            level = reached.select(splat(norm.token(), *above), level);
        }
        *x = level;
    }
    let d = norm / sum_of_squares::<S>(&tile.x).sqrt();
    for part in 0..4 {
        out.put_half(part * PART_BYTES, d);
    }
    codes
}

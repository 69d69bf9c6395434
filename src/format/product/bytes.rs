//! The steps that formats unpack their blocks with.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, u8x16, u8x32, u16x16, u32x4, u32x8, u64x4};

pub use crate::format::simd::instructions::half_at;

/// The first 32.
#[inline(always)]
pub fn load<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    u8x32::from_slice(simd, &bytes[..32])
}

/// Of each byte, `count` bits from bit `from` on, moved to bit `to`. No CPU shifts bytes as fast as it does pairs of them.
#[inline(always)]
pub fn field<S: Simd>(bytes: u8x32<S>, from: usize, count: usize, to: usize) -> u8x32<S> {
    let pairs: u16x16<S> = bytes.bitcast();
    let moved = if from >= to { pairs >> (from - to) as u32 } else { pairs << (to - from) as u32 };
    moved.bitcast::<u8x32<S>>() & (((1u8 << count) - 1) << to)
}

/// The low nibbles of 16 bytes, and then their high ones.
#[inline(always)]
pub fn nibbles<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    let low = u8x16::from_slice(simd, &bytes[..16]);
    low.combine((low.bitcast::<u32x4<S>>() >> 4u32).bitcast::<u8x16<S>>()) & 15
}

/// `value` for each of 32 bits that is set.
#[inline(always)]
pub fn flags<S: Simd, const IN_COLUMNS: bool>(simd: S, bits: u32, value: u8) -> u8x32<S> {
    let [places, masks] = &const { bit_places(IN_COLUMNS) };
    // If it knew them, the compiler would turn this shuffle into four instructions.
    let (places, masks) = (u8x32::simd_from(simd, *std::hint::black_box(places)), u8x32::simd_from(simd, *masks));
    let bytes = u32x8::splat(simd, bits).bitcast::<u8x32<S>>().swizzle_dyn_within_blocks(places);
    (bytes & masks).simd_eq(masks).select(u8x32::splat(simd, value), u8x32::splat(simd, 0))
}

/// For each of 32 places, its bit's byte, and its bit there.
const fn bit_places(is_in_columns: bool) -> [[u8; 32]; 2] {
    let (mut places, mut masks, mut i) = ([0; 32], [0; 32], 0);
    while i < 32 {
        let bit = if is_in_columns { in_columns(i) } else { i };
        (places[i], masks[i]) = ((bit / 8) as u8, 1 << (bit % 8));
        i += 1;
    }
    [places, masks]
}

/// 32 fields of two bits: the first of each byte, then the second of each, and so on. In order they would take four times as long.
#[inline(always)]
pub fn bit_pairs<S: Simd>(simd: S, bits: u64) -> u8x32<S> {
    (u64x4::splat(simd, bits) >> u64x4::simd_from(simd, [0, 2, 4, 6])).bitcast::<u8x32<S>>() & 3
}

/// Which field [`bit_pairs`] puts in this place.
#[inline(always)]
pub(super) const fn in_columns(place: usize) -> usize {
    place % 8 * 4 + place / 8
}

#[inline(always)]
pub fn look_up<S: Simd>(table: &[u8; 16], codes: u8x32<S>) -> u8x32<S> {
    u8x32::block_splat(u8x16::simd_from(codes.token(), *table)).swizzle_dyn_within_blocks(codes)
}

/// Levels times `factor`, as signed bytes.
pub const fn level_bytes(levels: &[f32], factor: f32) -> [u8; 16] {
    let (mut table, mut i) = ([0; 16], 0);
    while i < levels.len() {
        table[i] = ((levels[i] * factor).round() as i8).cast_unsigned();
        i += 1;
    }
    table
}

/// The bytes are signed.
#[inline(always)]
pub fn widened<S: Simd>(bytes: u8x16<S>) -> i16x16<S> {
    let (first, second) = bytes.cast_signed().widen();
    first.combine(second)
}

#[inline(always)]
pub fn from_words<S: Simd>(simd: S, words: [u32; 4]) -> u8x16<S> {
    u32x4::simd_from(simd, words).bitcast()
}

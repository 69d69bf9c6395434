//! The K-quants: 256 weights in groups of 16 or 32, whose small integer scales (and minima) are in
//! units of the f16 `d` (and `dmin`).

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u32x8};

use crate::format::Effort;
use crate::format::bits::{f16_at, u32_at};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::product::bytes::{field, from_words, half_at, load, widened};
use crate::format::product::{Sink, Unpack};
use crate::format::search::affine::{self, AffineGrid};
use crate::format::search::grid::Integers;
use crate::format::search::{Starts, two_level};
use crate::format::simd::*;

/// Where group `g` of 16 keeps two bits of each code: every run of 128 weights has 32 bytes, and
/// each run of 32 within it has two bits of them. Gives the first byte and the bit.
#[inline(always)]
fn two_bit_place(g: usize) -> (usize, usize) {
    (g / 8 * 32 + g % 2 * 16, g / 2 % 4 * 2)
}

/// A byte for each weight of two groups of 16. The compiler vectorises a loop over 32 weights far better than two over 16.
#[inline(always)]
fn for_halves(first: u8, second: u8) -> [u8; 32] {
    let mut bytes = [first; 32];
    bytes[16..].fill(second);
    bytes
}

/// 16 bytes of scale (low nibble) and minimum, 64 of 2-bit codes, `d`, `dmin`.
/// A weight is `d * scale * code - dmin * minimum`.
pub struct Q2K;

impl Decode<256, 84> for Q2K {
    #[inline(always)]
    fn decode(block: &[u8; 84], weights: &mut [f32; 256]) {
        let (d, dmin) = (f16_at(block, 80), f16_at(block, 82));
        for (run, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let (steps, (byte, bit)) = (for_halves(block[2 * run], block[2 * run + 1]), two_bit_place(2 * run));
            let codes = &block[16 + byte..][..32];
            for i in 0..32 {
                let (scale, minimum) = (d * f32::from(steps[i] & 15), dmin * f32::from(steps[i] >> 4));
                weights[i] = scale * f32::from(codes[i] >> bit & 3) - minimum;
            }
        }
    }
}

impl Unpack<256, 84> for Q2K {
    const GROUP: usize = 16;
    const BITS: u32 = 2;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 84], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for run in 0..8 {
            let (byte, bit) = two_bit_place(2 * run);
            codes[run] = field(load(simd, &block[16 + byte..]), bit, 2, 0);
        }
        let steps = u8x16::from_slice(simd, &block[..16]);
        let (d, dmin) = (half_at(simd, block, 80), half_at(simd, block, 82));
        out.span(codes, (widened(steps & 15), d), Some((widened(steps >> 4u32), dmin)));
    }
}

impl Encode<256, 84> for Q2K {
    const LEVELS: Levels = Levels::Even(4);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        tile.weigh(Emphasis::LargeWeights);
        let (groups, codes) =
            two_level::fit_scales_and_minima::<S, 16, 16>(tile, &affine::TWO_BITS, 15.0, effort, out, 80);
        for (g, &[scale, minimum]) in groups.iter().enumerate() {
            out.put(g, 0, scale | minimum << 4u32);
        }
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<16>().0.iter().enumerate() {
            let (byte, bit) = two_bit_place(g);
            out.put_bytes::<2>(16 + byte, bit, codes, 0);
        }
    }
}

/// 32 bytes of third bits, 64 of 2-bit codes, 12 of 6-bit scales, `d`.
/// A weight is `d * (scale - 32) * (code - 4)`.
pub struct Q3K;

#[rustfmt::skip]
const Q3K_STARTS: Starts<f32> = Starts { normal: 4, all: &[
    -4.0, 3.2, -4.4, -3.7, 3.0, -4.2, -4.7, 3.4, -3.9, 2.2, 2.8, -4.1, -4.5, 4.0, -4.3, -4.9,
] };

impl Decode<256, 110> for Q3K {
    #[inline(always)]
    fn decode(block: &[u8; 110], weights: &mut [f32; 256]) {
        let d = f16_at(block, 108);
        let steps_of = |g: usize| block[96 + g % 8] >> (g / 8 * 4) & 15 | (block[104 + g % 4] >> (g / 4 * 2) & 3) << 4;
        for (run, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let (steps, (byte, bit)) = (for_halves(steps_of(2 * run), steps_of(2 * run + 1)), two_bit_place(2 * run));
            let low = &block[32 + byte..][..32];
            for i in 0..32 {
                let code = low[i] >> bit & 3 | (block[i] >> run & 1) << 2;
                weights[i] = d * (f32::from(steps[i]) - 32.0) * (f32::from(code) - 4.0);
            }
        }
    }
}

impl Unpack<256, 110> for Q3K {
    const GROUP: usize = 16;
    const BITS: u32 = 3;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 110], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for run in 0..8 {
            let (byte, bit) = two_bit_place(2 * run);
            codes[run] = field(load(simd, &block[32 + byte..]), bit, 2, 0) | field(load(simd, block), run, 1, 2);
        }
        let (first, second, tops) = (u32_at(block, 96), u32_at(block, 100), u32_at(block, 104));
        let steps = from_words(simd, [first, second, first >> 4, second >> 4]) & 15
            | from_words(simd, [tops << 4, tops << 2, tops, tops >> 2]) & 48;
        let (steps, d) = (widened(steps - 32), half_at(simd, block, 108));
        out.span(codes, (steps, d), Some((steps, 4.0 * d)));
    }
}

impl Encode<256, 110> for Q3K {
    const LEVELS: Levels = Levels::Even(8);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        tile.weigh(Emphasis::LargeWeights);
        let (grid, starts) = (Integers::<-4, 3>, Q3K_STARTS.at(effort));
        let (scales, codes) = two_level::fit_scales::<S, 16, 16>(tile, grid, starts, 32.0, effort, out, 108);
        for (g, &scale) in scales.iter().enumerate() {
            let steps = (scale + 32.0).low_byte();
            out.put(96 + g % 8, g / 8 * 4, steps & 15);
            out.put(104 + g % 4, g / 4 * 2, steps >> 4u32);
        }
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<16>().0.iter().enumerate() {
            let (byte, bit) = two_bit_place(g);
            out.put_bytes::<2>(32 + byte, bit, codes, 0);
            out.put_bytes::<1>(g % 2 * 16, g / 2, codes, 2);
        }
    }
}

/// `d`, `dmin`, 12 bytes of 6-bit scales and minima, 128 of nibbles; two groups of 32 share 32 bytes.
/// A weight is `d * scale * code - dmin * minimum`.
pub struct Q4K;

impl Decode<256, 144> for Q4K {
    #[inline(always)]
    fn decode(block: &[u8; 144], weights: &mut [f32; 256]) {
        let (d, dmin) = (f16_at(block, 0), f16_at(block, 2));
        for (g, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let (scale, minimum) = six_bit_pair(&block[4..16], g);
            let nibbles = &block[16 + g / 2 * 32..][..32];
            for i in 0..32 {
                weights[i] = d * scale * f32::from(nibbles[i] >> (g % 2 * 4) & 15) - dmin * minimum;
            }
        }
    }
}

impl Unpack<256, 144> for Q4K {
    const BITS: u32 = 4;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 144], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for g in 0..8 {
            codes[g] = field(load(simd, &block[16 + g / 2 * 32..]), g % 2 * 4, 4, 0);
        }
        unpack_six_bit_pairs(simd, block, codes, out);
    }
}

impl Encode<256, 144> for Q4K {
    const LEVELS: Levels = Levels::Even(16);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        fit_groups_of_32(tile, &affine::FOUR_BITS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
            out.put_bytes::<4>(16 + g / 2 * 32, g % 2 * 4, codes, 0);
        }
    }
}

/// As [`Q4K`], with 32 bytes of fifth bits before the nibbles: bit `g` belongs to group `g`.
pub struct Q5K;

impl Decode<256, 176> for Q5K {
    #[inline(always)]
    fn decode(block: &[u8; 176], weights: &mut [f32; 256]) {
        let (d, dmin) = (f16_at(block, 0), f16_at(block, 2));
        for (g, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let (scale, minimum) = six_bit_pair(&block[4..16], g);
            let (fifth_bits, nibbles) = (&block[16..48], &block[48 + g / 2 * 32..][..32]);
            for i in 0..32 {
                let code = nibbles[i] >> (g % 2 * 4) & 15 | (fifth_bits[i] >> g & 1) << 4;
                weights[i] = d * scale * f32::from(code) - dmin * minimum;
            }
        }
    }
}

impl Unpack<256, 176> for Q5K {
    const BITS: u32 = 5;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 176], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for g in 0..8 {
            let low = field(load(simd, &block[48 + g / 2 * 32..]), g % 2 * 4, 4, 0);
            codes[g] = low | field(load(simd, &block[16..]), g, 1, 4);
        }
        unpack_six_bit_pairs(simd, block, codes, out);
    }
}

impl Encode<256, 176> for Q5K {
    const LEVELS: Levels = Levels::Even(32);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        fit_groups_of_32(tile, &affine::FIVE_BITS, effort, out)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
            out.put_bytes::<4>(48 + g / 2 * 32, g % 2 * 4, codes, 0);
            out.put_bytes::<1>(16, g, codes, 4);
        }
    }
}

/// The scale and minimum of group `g`. The first four groups have six bits of a byte each; the last
/// four have a nibble each, and the top two bits of those bytes.
#[inline(always)]
fn six_bit_pair(bytes: &[u8], g: usize) -> (f32, f32) {
    let (scale, minimum) = match g {
        0..4 => (bytes[g] & 63, bytes[g + 4] & 63),
        _ => (bytes[g + 4] & 15 | bytes[g - 4] >> 6 << 4, bytes[g + 4] >> 4 | bytes[g] >> 6 << 4),
    };
    (f32::from(scale), f32::from(minimum))
}

/// For each 16 weights' scale and then for their minimum, the byte of a block that has its low bits, and the one with its top two.
#[rustfmt::skip]
const SIX_BIT_PLACES: [[u8; 32]; 2] = [
    [4, 4, 5, 5, 6, 6, 7, 7, 12, 12, 13, 13, 14, 14, 15, 15, 8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15],
    [0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 5, 5, 6, 6, 7, 7, 0, 0, 0, 0, 0, 0, 0, 0, 8, 8, 9, 9, 10, 10, 11, 11],
];

/// [`six_bit_pair`] for all eight groups at once.
#[inline(always)]
fn unpack_six_bit_pairs<S: Simd>(simd: S, block: &[u8], codes: [u8x32<S>; 8], out: &mut impl Sink<S>) {
    let [lows, tops] = SIX_BIT_PLACES;
    let header = u8x32::block_splat(u8x16::from_slice(simd, &block[..16]));
    let lows: u32x8<S> = header.swizzle_dyn_within_blocks(u8x32::simd_from(simd, lows)).bitcast();
    let tops = field(header.swizzle_dyn_within_blocks(u8x32::simd_from(simd, tops)), 6, 2, 4);
    let lows: u8x32<S> = (lows >> u32x8::simd_from(simd, [0, 0, 0, 0, 0, 0, 4, 4])).bitcast();
    let is_later: u8x32<S> = u32x8::simd_from(simd, [0, 0, !0, !0, 0, 0, !0, !0]).bitcast();
    let (scales, minima) = (lows & !(is_later & 48) & 63 | tops & is_later).split();
    out.span(codes, (widened(scales), half_at(simd, block, 0)), Some((widened(minima), half_at(simd, block, 2))));
}

#[inline(always)]
fn fit_groups_of_32<S: Simd>(
    tile: &mut Tile<S, 256>,
    grid: &AffineGrid,
    effort: Effort,
    out: &mut Packed<S>,
) -> [Words<S>; 256] {
    tile.weigh(Emphasis::LargeWeights);
    let (groups, codes) = two_level::fit_scales_and_minima::<S, 32, 8>(tile, grid, 63.0, effort, out, 0);
    for (g, &[scale, minimum]) in groups.iter().enumerate() {
        if g < 4 {
            out.put(4 + g, 0, scale);
            out.put(8 + g, 0, minimum);
        } else {
            out.put(8 + g, 0, scale & 15 | (minimum & 15) << 4u32);
            out.put(g, 6, scale >> 4u32);
            out.put(4 + g, 6, minimum >> 4u32);
        }
    }
    codes
}

/// 128 bytes of low nibbles, 64 of high 2-bit pairs, 16 signed scales, `d`.
/// A weight is `d * scale * (code - 32)`.
pub struct Q6K;

#[rustfmt::skip]
const Q6K_STARTS: Starts<f32> = Starts { normal: 5, all: &[
    -32.0, 31.0, 30.0, 29.0, 28.0, 27.0, 26.0, -32.3, 25.0, -31.7, 31.3, 30.7, 24.0, 30.3, 29.7, 29.3, 28.3, 28.7,
] };

/// Every run of 128 weights has 64 bytes: low nibbles for its first half, high for its second.
#[inline(always)]
fn q6_nibble_place(g: usize) -> (usize, usize) {
    (g / 8 * 64 + g % 4 * 16, g / 4 % 2 * 4)
}

impl Decode<256, 210> for Q6K {
    #[inline(always)]
    fn decode(block: &[u8; 210], weights: &mut [f32; 256]) {
        let d = f16_at(block, 208);
        for (run, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let steps = for_halves(block[192 + 2 * run], block[193 + 2 * run]);
            let ((low_byte, low_bit), (high_byte, high_bit)) = (q6_nibble_place(2 * run), two_bit_place(2 * run));
            let (low, high) = (&block[low_byte..][..32], &block[128 + high_byte..][..32]);
            for i in 0..32 {
                let code = low[i] >> low_bit & 15 | (high[i] >> high_bit & 3) << 4;
                weights[i] = d * f32::from(steps[i].cast_signed()) * (f32::from(code) - 32.0);
            }
        }
    }
}

impl Unpack<256, 210> for Q6K {
    const GROUP: usize = 16;
    const BITS: u32 = 6;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8; 210], out: &mut impl Sink<S>) {
        let mut codes = [u8x32::splat(simd, 0); 8];
        for run in 0..8 {
            let ((low_byte, low_bit), (high_byte, high_bit)) = (q6_nibble_place(2 * run), two_bit_place(2 * run));
            let low = field(load(simd, &block[low_byte..]), low_bit, 4, 0);
            codes[run] = low | field(load(simd, &block[128 + high_byte..]), high_bit, 2, 4);
        }
        let (steps, d) = (widened(u8x16::from_slice(simd, &block[192..208])), half_at(simd, block, 208));
        out.span(codes, (steps, d), Some((steps, 32.0 * d)));
    }
}

impl Encode<256, 210> for Q6K {
    const LEVELS: Levels = Levels::Even(64);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        tile.weigh(Emphasis::LargeWeights);
        let (grid, starts) = (Integers::<-32, 31>, Q6K_STARTS.at(effort));
        let (scales, codes) = two_level::fit_scales::<S, 16, 16>(tile, grid, starts, 128.0, effort, out, 208);
        for (g, scale) in scales.iter().enumerate() {
            out.put(192 + g, 0, scale.low_byte());
        }
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (g, codes) in codes.as_chunks::<16>().0.iter().enumerate() {
            let ((low_byte, low_bit), (high_byte, high_bit)) = (q6_nibble_place(g), two_bit_place(g));
            out.put_bytes::<4>(low_byte, low_bit, codes, 0);
            out.put_bytes::<2>(128 + high_byte, high_bit, codes, 4);
        }
    }
}

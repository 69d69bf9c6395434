//! The IQ1, IQ2 and IQ3 formats: 256 weights, with each 8 or 4 a point of a codebook.
//!
//! In IQ2 and IQ3 a point has magnitudes, and the signs are stored apart.

use super::iq_grids as grids;
use crate::format::bits::{f16_at, stream, u16_at, u32_at};
use crate::format::codec::Decode;

const IQ2_LEVELS: [f32; 4] = [8.0, 25.0, 43.0, 0.0];
const IQ3_XXS_LEVELS: [f32; 8] = [4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0];
const IQ3_S_LEVELS: [f32; 8] = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0];
/// IQ1 moves its levels of -1, 0 and 1 up or down by this.
const IQ1_SHIFT: f32 = 0.125;

#[inline(always)]
fn iq2_point(entry: u16) -> [f32; 8] {
    std::array::from_fn(|i| IQ2_LEVELS[usize::from(entry >> (2 * i) & 3)])
}

#[inline(always)]
fn iq3_points(entries: [u16; 2], levels: &[f32; 8]) -> [f32; 8] {
    std::array::from_fn(|i| levels[usize::from(entries[i / 4] >> (i % 4 * 4) & 7)])
}

#[inline(always)]
fn iq1_weights(scale: f32, index: usize, shift_down: bool) -> [f32; 8] {
    let shift = if shift_down { -IQ1_SHIFT } else { IQ1_SHIFT };
    std::array::from_fn(|i| scale * (f32::from(grids::IQ1[index] >> (2 * i) & 3) - 1.0 + shift))
}

#[inline(always)]
fn with_signs(scale: f32, magnitudes: [f32; 8], negative: u8) -> [f32; 8] {
    std::array::from_fn(|i| scale * magnitudes[i] * if negative >> i & 1 == 1 { -1.0 } else { 1.0 })
}

/// Seven stored signs, and an eighth that makes the number of negative ones even.
#[inline(always)]
fn even_signs(bits: u32) -> u8 {
    let seven = (bits & 0x7f) as u8;
    seven | (seven.count_ones() as u8 & 1) << 7
}

/// A byte for each coordinate, with the bias that `shaders/common/signed_points.wgsl` expects.
fn biased_words(levels: impl Iterator<Item = f32>) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&levels.map(|level| level as u8 + 64).collect::<Vec<_>>())
}

pub fn iq2_xxs_for_shaders() -> Vec<u32> {
    biased_words(grids::IQ2_XXS.into_iter().flat_map(iq2_point))
}

pub fn iq2_xs_for_shaders() -> Vec<u32> {
    biased_words(grids::IQ2_XS.into_iter().flat_map(iq2_point))
}

pub fn iq2_s_for_shaders() -> Vec<u32> {
    biased_words(grids::IQ2_S.into_iter().flat_map(iq2_point))
}

pub fn iq3_xxs_for_shaders() -> Vec<u32> {
    biased_words(grids::IQ3_XXS.as_chunks().0.iter().flat_map(|&pair| iq3_points(pair, &IQ3_XXS_LEVELS)))
}

pub fn iq3_s_for_shaders() -> Vec<u32> {
    biased_words(grids::IQ3_S.as_chunks().0.iter().flat_map(|&pair| iq3_points(pair, &IQ3_S_LEVELS)))
}

/// Byte `j` has coordinate `j` in its bits 3 and 4, and coordinate `j + 4` in bits 5 and 6.
pub fn iq1_for_shaders() -> Vec<u32> {
    let word = |entry: u16| (0..8).map(|i| u32::from(entry >> (2 * i) & 3) << (i % 4 * 8 + 3 + i / 4 * 2)).sum();
    grids::IQ1.map(word).into()
}

/// The block's 32 runs of 8, with their numbers.
#[inline(always)]
fn eights(weights: &mut [f32; 256]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    weights.as_chunks_mut().0.iter_mut().enumerate()
}

/// `d`; for each 32 weights, four indices and a word of 4 x 7 signs under a 4-bit scale.
pub struct Iq2Xxs;

impl Decode<256, 66> for Iq2Xxs {
    #[inline(always)]
    fn decode(block: &[u8; 66], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let (index, word) = (block[2 + run / 4 * 8 + run % 4], u32_at(block, 6 + run / 4 * 8));
            let scale = f16_at(block, 0) * (0.5 + (word >> 28) as f32) * 0.25;
            *weights =
                with_signs(scale, iq2_point(grids::IQ2_XXS[usize::from(index)]), even_signs(word >> (run % 4 * 7)));
        }
    }
}

/// `d`; for each 8 weights, a 9-bit index under 7 signs; a 4-bit scale for each 16.
pub struct Iq2Xs;

impl Decode<256, 74> for Iq2Xs {
    #[inline(always)]
    fn decode(block: &[u8; 74], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let code = u16_at(block, 2 + 2 * run);
            let scale = f16_at(block, 0) * (0.5 + f32::from(stream::<4>(&block[66..], run / 2))) * 0.25;
            *weights =
                with_signs(scale, iq2_point(grids::IQ2_XS[usize::from(code & 511)]), even_signs(u32::from(code >> 9)));
        }
    }
}

/// `d`; 32 low bytes of indices; 32 bytes of signs; the indices' high two bits; a 4-bit scale for each 16.
pub struct Iq2S;

impl Decode<256, 82> for Iq2S {
    #[inline(always)]
    fn decode(block: &[u8; 82], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let index = usize::from(block[2 + run]) | usize::from(stream::<2>(&block[66..], run)) << 8;
            let scale = f16_at(block, 0) * (0.5 + f32::from(stream::<4>(&block[74..], run / 2))) * 0.25;
            *weights = with_signs(scale, iq2_point(grids::IQ2_S[index]), block[34 + run]);
        }
    }
}

/// `d`; 64 indices; for each 32 weights, a word of 4 x 7 signs under a 4-bit scale.
pub struct Iq3Xxs;

impl Decode<256, 98> for Iq3Xxs {
    #[inline(always)]
    fn decode(block: &[u8; 98], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let entries = [2 * run, 2 * run + 1].map(|i| grids::IQ3_XXS[usize::from(block[2 + i])]);
            let word = u32_at(block, 66 + run / 4 * 4);
            let scale = f16_at(block, 0) * (0.5 + (word >> 28) as f32) * 0.5;
            *weights = with_signs(scale, iq3_points(entries, &IQ3_XXS_LEVELS), even_signs(word >> (run % 4 * 7)));
        }
    }
}

/// `d`; 64 low bytes of indices; their ninth bits; 32 bytes of signs; a 4-bit scale for each 32.
pub struct Iq3S;

impl Decode<256, 110> for Iq3S {
    #[inline(always)]
    fn decode(block: &[u8; 110], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let index = |i: usize| usize::from(block[2 + i]) | usize::from(stream::<1>(&block[66..], i)) << 8;
            let entries = [2 * run, 2 * run + 1].map(|i| grids::IQ3_S[index(i)]);
            let scale = f16_at(block, 0) * f32::from(1 + 2 * stream::<4>(&block[106..], run / 4));
            *weights = with_signs(scale, iq3_points(entries, &IQ3_S_LEVELS), block[74 + run]);
        }
    }
}

/// `d`; 32 low bytes of indices; for each 32 weights, 4 x 3 high bits, a 3-bit scale and the shift's sign.
pub struct Iq1S;

impl Decode<256, 50> for Iq1S {
    #[inline(always)]
    fn decode(block: &[u8; 50], weights: &mut [f32; 256]) {
        for (run, weights) in eights(weights) {
            let high = u16_at(block, 34 + run / 4 * 2);
            let index = usize::from(block[2 + run]) | usize::from(high >> (run % 4 * 3) & 7) << 8;
            *weights = iq1_weights(f16_at(block, 0) * f32::from(2 * (high >> 12 & 7) + 1), index, high >> 15 == 1);
        }
    }
}

/// 32 low bytes of indices; a nibble for each, of 3 high bits and the shift's sign; four u16, each of
/// four 3-bit scales under one nibble of `d`.
pub struct Iq1M;

impl Decode<256, 56> for Iq1M {
    #[inline(always)]
    fn decode(block: &[u8; 56], weights: &mut [f32; 256]) {
        let scales = [48, 50, 52, 54].map(|at| u16_at(block, at));
        let d = half::f16::from_bits((0..4).map(|i| scales[i] >> 12 << (4 * i)).sum()).to_f32();
        for (run, weights) in eights(weights) {
            let high = stream::<4>(&block[32..], run);
            let steps = scales[run / 8] >> (run / 2 % 4 * 3) & 7;
            *weights = iq1_weights(
                d * f32::from(2 * steps + 1),
                usize::from(block[run]) | usize::from(high & 7) << 8,
                high >= 8,
            );
        }
    }
}

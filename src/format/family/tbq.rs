//! tbq3_0: the size of turbo3, but another format. Each 32 weights are rotated by themselves.

use fearless_simd::prelude::*;

use super::hadamard::{self, mirrored, signs};
use crate::format::Effort;
use crate::format::bits::{f16_at, u16_at};
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::search::grid::{Codebook, Grid};
use crate::format::search::{Starts, scale};
use crate::format::simd::*;

pub const LEVELS: [f32; 8] = mirrored(&[0.245_094_2, 0.756_005_3, 1.343_909_3, 2.151_945_7]);
/// `1 / sqrt(32)`.
const NORMALISER: f32 = 0.176_776_69;
const SIGNS: [f32; 32] = signs("+-++-+--++-+--+--++-+--++-+--+-+");

/// Where the RMS goes.
const STARTS: Starts<f32> =
    Starts { normal: 6, all: &[1.04, 0.85, 1.24, 0.74, 0.94, 1.13, 1.38, 0.66, 0.79, 0.98, 1.19, 1.47] };

/// Rotates 32 floats, or 32 vectors lane by lane.
#[inline(always)]
fn rotate<T>(values: &mut [T; 32])
where
    T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T> + std::ops::MulAssign<f32>,
{
    for i in 0..32 {
        values[i] *= SIGNS[i];
    }
    hadamard::transform(values);
    for value in values {
        *value *= NORMALISER;
    }
}

/// A block's product with `q` is that of its scaled levels with `q` rotated so.
pub fn rotate_input(input: &mut [f32]) {
    input.as_chunks_mut().0.iter_mut().for_each(rotate);
}

/// f16 `d`, a 3-bit stream.
pub struct Tbq3_0;

impl Decode<32, 14> for Tbq3_0 {
    #[inline(always)]
    fn decode(block: &[u8; 14], weights: &mut [f32; 32]) {
        let d = f16_at(block, 0);
        for (i, weight) in weights.iter_mut().enumerate() {
            // A code can straddle two bytes: these are the two that end with its last bit.
            let last = (3 * i + 2) / 8;
            let code = u16_at(block, 1 + last) >> (3 * i + 8 - 8 * last) & 7;
            *weight = if d == 0.0 { 0.0 } else { d * LEVELS[usize::from(code)] };
        }
        hadamard::transform(weights);
        for i in 0..32 {
            weights[i] *= NORMALISER * SIGNS[i];
        }
    }
}

impl Encode<32, 14> for Tbq3_0 {
    const LEVELS: Levels = Levels::Table(&LEVELS);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 32>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 32] {
        let grid = Codebook(LEVELS);
        rotate(&mut tile.x);
        let rms = root_mean_square::<S>(&tile.x);
        if effort != Effort::Fast {
            tile.weigh(Emphasis::Rotated);
            let d = scale::fit(tile.group::<32>(0), grid, rms, STARTS.at(effort));
            return grid.codes::<S, 32>(&tile.x, out.put_half(0, d));
        }
        out.put_half(0, rms);
        let (inverse, mut codes) = (rms.inverse_above(f32::MIN_POSITIVE), [rms.to_bits(); 32]);
        for i in 0..32 {
            codes[i] = grid.code::<S>(tile.x[i] * inverse) & flag::<S>(rms.simd_gt(0.0), 7);
        }
        codes
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 32], out: &mut Packed<S>) {
        for (i, &code) in codes.iter().enumerate() {
            for bit in 0..3 {
                out.put(2 + (3 * i + bit) / 8, (3 * i + bit) % 8, (code >> bit as u32) & 1);
            }
        }
    }
}

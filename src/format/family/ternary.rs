//! 256 ternary weights, then an f16 `d`. A weight is `(code - 1) * d`.

use fearless_simd::prelude::*;

use super::lowbit::fit_few_levels;
use crate::format::Effort;
use crate::format::bits::f16_at;
use crate::format::codec::{Decode, Encode, Levels};
use crate::format::search::Starts;
use crate::format::simd::*;

/// Where the RMS goes.
const STARTS: Starts<f32> = Starts { normal: 3, all: &[0.75, 0.6, 0.9, 0.68, 0.82, 0.52, 1.0, 0.45] };

/// Stretches of tq1_0's bytes, with the digits in each byte. A stretch gives all its first digits,
/// then all its second ones, and so on.
const STRETCHES: [(usize, usize, usize); 3] = [(0, 32, 5), (32, 16, 5), (48, 4, 4)];

/// Five codes to a byte, as the base-3 digits of a fraction of 256.
pub struct Tq1_0;

impl Decode<256, 54> for Tq1_0 {
    #[inline(always)]
    fn decode(block: &[u8; 54], weights: &mut [f32; 256]) {
        let d = f16_at(block, 52);
        for (start, bytes, digits) in STRETCHES {
            for digit in 0..digits {
                for j in 0..bytes {
                    let code = (u16::from(block[start + j].wrapping_mul(3u8.pow(digit as u32))) * 3) >> 8;
                    weights[5 * start + digit * bytes + j] = (f32::from(code) - 1.0) * d;
                }
            }
        }
    }
}

impl Encode<256, 54> for Tq1_0 {
    const LEVELS: Levels = Levels::Even(3);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        fit_few_levels::<S, 256, 1>(tile, &STARTS, effort, out, 52)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (start, bytes, digits) in STRETCHES {
            for j in 0..bytes {
                let mut number = Words::<S>::splat(codes[0].token(), 0);
                for digit in 0..digits {
                    number += codes[5 * start + digit * bytes + j] * 3u32.pow(4 - digit as u32);
                }
                // `number * 256 / 243`, rounded up. The product divides exactly for every number below 243.
                out.put(start + j, 0, ((number * 256 + 242) * 69_043) >> 24u32);
            }
        }
    }
}

/// Every 128 weights have 32 bytes, and each 32 of them two bits of those bytes.
pub struct Tq2_0;

impl Decode<256, 66> for Tq2_0 {
    #[inline(always)]
    fn decode(block: &[u8; 66], weights: &mut [f32; 256]) {
        let d = f16_at(block, 64);
        for (i, weight) in weights.iter_mut().enumerate() {
            *weight = (f32::from(block[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3) - 1.0) * d;
        }
    }
}

impl Encode<256, 66> for Tq2_0 {
    /// The fourth code would decode to `2 * d`, but kernels take the weights to be ternary.
    const LEVELS: Levels = Levels::Even(3);

    #[inline(always)]
    fn fit<S: Simd>(tile: &mut Tile<S, 256>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; 256] {
        fit_few_levels::<S, 256, 1>(tile, &STARTS, effort, out, 64)
    }

    #[inline(always)]
    fn pack<S: Simd>(codes: &[Words<S>; 256], out: &mut Packed<S>) {
        for (run, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
            out.put_bytes::<2>(run / 4 * 32, run % 4 * 2, codes, 0);
        }
    }
}

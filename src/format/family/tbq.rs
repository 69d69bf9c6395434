//! tbq3_0: the size of turbo3, but another format. Each 32 weights are rotated by themselves.

use super::hadamard::{self, mirrored, signs};
use crate::format::bits::{f16_at, u16_at};
use crate::format::codec::Decode;

const LEVELS: [f32; 8] = mirrored(&[0.245_094_2, 0.756_005_3, 1.343_909_3, 2.151_945_7]);
/// `1 / sqrt(32)`.
const NORMALISER: f32 = 0.176_776_69;
const SIGNS: [f32; 32] = signs("+-++-+--++-+--+--++-+--++-+--+-+");

/// f16 `d`, a 3-bit stream.
pub struct Tbq3_0;

impl Decode<32, 14> for Tbq3_0 {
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

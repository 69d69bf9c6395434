//! 256 ternary weights, then an f16 `d`. A weight is `(code - 1) * d`. Decoders only.

use crate::format::bits::f16_at;
use crate::format::codec::Decode;

/// Five codes to a byte, as the base-3 digits of a fraction of 256.
pub struct Tq1_0;

impl Decode<256, 54> for Tq1_0 {
    fn decode(block: &[u8; 54], weights: &mut [f32; 256]) {
        let d = f16_at(block, 52);
        // Each stretch of bytes gives all its first digits, then all its second ones, and so on.
        let digits =
            [(&block[..32], 5), (&block[32..48], 5), (&block[48..52], 4)].into_iter().flat_map(|(bytes, digits)| {
                (0..digits).flat_map(move |digit| {
                    bytes.iter().map(move |byte| (u16::from(byte.wrapping_mul(3u8.pow(digit))) * 3) >> 8)
                })
            });
        for (weight, code) in weights.iter_mut().zip(digits) {
            *weight = (f32::from(code) - 1.0) * d;
        }
    }
}

/// Every 128 weights have 32 bytes, and each 32 of them two bits of those bytes.
pub struct Tq2_0;

impl Decode<256, 66> for Tq2_0 {
    fn decode(block: &[u8; 66], weights: &mut [f32; 256]) {
        let d = f16_at(block, 64);
        for (i, weight) in weights.iter_mut().enumerate() {
            *weight = (f32::from(block[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3) - 1.0) * d;
        }
    }
}

//! Plain floats, little-endian and with no alignment assumed.

use fearless_simd::Level;
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::format::Encoded;
use crate::format::codec::{Decode, Request};
use crate::format::simd::instructions::widen_halves;
use crate::format::simd::{SMALLEST_HALF, with_simd};

/// The largest values that do not round to infinity.
pub const LARGEST_F16: f32 = 65520.0f32.next_down();
pub const LARGEST_BF16: f32 = f32::from_bits(0x7f7f_7fff);
/// The largest that rounds to 448.
pub const LARGEST_E4M3: f32 = 464.0;

/// The difference between the biases of an f32's exponent and an E4M3's, above three bits of mantissa.
const E4M3_REBIAS: u32 = (127 - 7) << 3;

/// `half` converts whole slices in hardware, but only aligned ones: they pass through a buffer.
const F16_BATCH: usize = 512;

pub fn decode_f32(_: Level, bytes: &[u8], weights: &mut [f32]) {
    for (weight, bytes) in weights.iter_mut().zip(bytes.as_chunks().0) {
        *weight = f32::from_le_bytes(*bytes);
    }
}

pub fn encode_f32(_: Level, request: Request<'_>, bytes: &mut [u8]) -> Encoded {
    for (weight, bytes) in request.weights.iter().zip(bytes.as_chunks_mut().0) {
        *bytes = weight.to_le_bytes();
    }
    Encoded::default()
}

/// Nearly every run starts with this. `half` makes a call for each eight weights, which is slower.
pub fn decode_f16(level: Level, bytes: &[u8], weights: &mut [f32]) {
    const REBIAS: u32 = (127 - 15) << 23;
    with_simd!(level, simd => {
        let halves = bytes.as_chunks().0;
        let done = widen_halves(simd, halves, weights);
        for (weight, bytes) in weights[done..].iter_mut().zip(&halves[done..]) {
            let bits = u32::from(u16::from_le_bytes(*bytes));
            let magnitude = bits & 0x7fff;
            let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
            let subnormal = (magnitude.cast_signed() as f32 * SMALLEST_HALF).to_bits();
            // The instruction makes a NaN quiet.
            let quiet = u32::from(magnitude > 0x7c00) << 22;
            *weight = f32::from_bits(if magnitude < 0x400 { subnormal } else { normal | quiet } | (bits & 0x8000) << 16);
        }
    });
}

pub fn encode_f16(_: Level, request: Request<'_>, bytes: &mut [u8]) -> Encoded {
    let mut halves = [f16::ZERO; F16_BATCH];
    for (weights, bytes) in request.weights.chunks(F16_BATCH).zip(bytes.as_chunks_mut().0.chunks_mut(F16_BATCH)) {
        halves[..weights.len()].convert_from_f32_slice(weights);
        for (half, bytes) in halves.iter().zip(bytes) {
            *bytes = half.to_le_bytes();
        }
    }
    Encoded::default()
}

/// A bf16 is the top half of an f32.
pub fn decode_bf16(level: Level, bytes: &[u8], weights: &mut [f32]) {
    with_simd!(level, _ => {
        for (weight, bytes) in weights.iter_mut().zip(bytes.as_chunks().0) {
            *weight = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
        }
    });
}

pub fn encode_bf16(level: Level, request: Request<'_>, bytes: &mut [u8]) -> Encoded {
    with_simd!(level, _ => {
        for (weight, bytes) in request.weights.iter().zip(bytes.as_chunks_mut().0) {
            *bytes = half::bf16::from_f32(*weight).to_le_bytes();
        }
    });
    Encoded::default()
}

/// Eight bits: a sign, 4 of exponent and 3 of mantissa. There is no infinity, and 0x7f and 0xff are NaN.
#[inline(always)]
pub fn e4m3(byte: u8) -> f32 {
    let magnitude = match u32::from(byte & 0x7f) {
        0x7f => f32::NAN,
        subnormal @ ..8 => subnormal as f32 / 512.0,
        normal => f32::from_bits((normal + E4M3_REBIAS) << 20),
    };
    f32::from_bits(magnitude.to_bits() | u32::from(byte & 0x80) << 24)
}

pub fn decode_e4m3(level: Level, bytes: &[u8], weights: &mut [f32]) {
    with_simd!(level, _ => {
        for (weight, &byte) in weights.iter_mut().zip(bytes) {
            *weight = e4m3(byte);
        }
    });
}

/// Ties go to the even mantissa.
pub fn encode_e4m3(level: Level, request: Request<'_>, bytes: &mut [u8]) -> Encoded {
    with_simd!(level, _ => {
        for (weight, byte) in request.weights.iter().zip(bytes) {
            let (magnitude, bits) = (weight.abs(), weight.abs().to_bits());
            let code = if magnitude < 1.0 / 64.0 {
                (magnitude * 512.0).round_ties_even() as u32
            } else {
                ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20) - E4M3_REBIAS
            };
            *byte = (code | weight.to_bits() >> 24 & 0x80) as u8;
        }
    });
    Encoded::default()
}

pub struct F64;

impl Decode<1, 8> for F64 {
    #[inline(always)]
    fn decode(block: &[u8; 8], weights: &mut [f32; 1]) {
        weights[0] = f64::from_le_bytes(*block) as f32;
    }
}

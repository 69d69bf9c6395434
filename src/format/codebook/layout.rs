//! Where a codebook format keeps its fields, as data.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::format::simd::{Packed, Words};

/// Some bits of each of a list of values. Those of value `i` start at bit `start + i % 4 * step + i / 4 * stride`.
#[derive(Clone, Copy)]
pub struct Field {
    lowest: u32,
    width: u32,
    start: usize,
    step: usize,
    stride: usize,
}

/// These bits of each value, back to back from a byte on.
pub const fn field(bits: Range<u32>, byte: usize) -> Field {
    let width = bits.end - bits.start;
    Field { lowest: bits.start, width, start: 8 * byte, step: width as usize, stride: 4 * width as usize }
}

impl Field {
    pub const fn at_bit(self, bit: usize) -> Self {
        Self { start: self.start + bit, ..self }
    }

    /// Each value so many bits after the one before.
    pub const fn every(self, step: usize) -> Self {
        Self { step, stride: 4 * step, ..self }
    }

    /// Each four values so many bits after the four before.
    pub const fn fours_every(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    #[inline(always)]
    fn bit_of(self, index: usize) -> usize {
        self.start + index % 4 * self.step + index / 4 * self.stride
    }

    #[inline(always)]
    fn mask(self) -> u32 {
        (1 << self.width) - 1
    }

    /// The bit at which a value starts within its first byte, and its bytes.
    fn place(self, index: usize) -> (usize, Range<usize>) {
        let bit = self.bit_of(index);
        (bit % 8, bit / 8..(bit + self.width as usize).div_ceil(8))
    }
}

/// The fields that hold one list of values between them.
#[derive(Clone, Copy)]
pub struct Part(pub &'static [Field]);

impl Part {
    #[inline(always)]
    pub fn put<S: Simd>(self, index: usize, value: Words<S>, out: &mut Packed<S>) {
        for field in self.0 {
            out.put_bits(field.bit_of(index), value >> field.lowest & field.mask());
        }
    }

    pub fn get(self, index: usize, block: &[u8]) -> u32 {
        let bits = |field: &Field| {
            let (bit, bytes) = field.place(index);
            let window = block[bytes].iter().rfold(0, |window, &byte| window << 8 | u32::from(byte));
            (window >> bit & field.mask()) << field.lowest
        };
        self.0.iter().map(bits).sum()
    }

    pub fn set(self, index: usize, value: u32, block: &mut [u8]) {
        for field in self.0 {
            let (bit, bytes) = field.place(index);
            let (mask, bits) = (field.mask() << bit, (value >> field.lowest & field.mask()) << bit);
            for ((byte, mask), bits) in block[bytes].iter_mut().zip(mask.to_le_bytes()).zip(bits.to_le_bytes()) {
                *byte = *byte & !mask | bits;
            }
        }
    }
}

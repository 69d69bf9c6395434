//! The bytes of a tile's blocks while they are put together, one block to a lane.

use fearless_simd::prelude::*;

use super::lanes::*;

const MAX_BLOCK_WORDS: usize = 64;

/// Blocks under construction. They start as zeros, and fields are or-ed in.
pub struct Packed<S: Simd> {
    words: [Words<S>; MAX_BLOCK_WORDS],
    clamped: S::mask32s,
}

impl<S: Simd> Packed<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { words: [Words::<S>::splat(simd, 0); MAX_BLOCK_WORDS], clamped: S::mask32s::splat(simd, false) }
    }

    /// Puts `value` at bit `bit` of byte `byte`. It must not cross a multiple of four bytes.
    #[inline(always)]
    pub fn put(&mut self, byte: usize, bit: usize, value: Words<S>) {
        self.words[byte / 4] |= value << (byte % 4 * 8 + bit) as u32;
    }

    /// Puts `BITS` bits of each code, from bit `from` up, in successive bytes at bit `bit`.
    #[inline(always)]
    pub fn put_bytes<const BITS: u32>(&mut self, byte: usize, bit: usize, codes: &[Words<S>], from: u32) {
        let mask = ((1 << BITS) - 1) * 0x0101_0101;
        for (i, [a, b, c, d]) in codes.as_chunks::<4>().0.iter().enumerate() {
            let four = *a | (*b << 8u32) | (*c << 16u32) | (*d << 24u32);
            self.put_bits(8 * (byte + 4 * i), ((four >> from) & mask) << bit as u32);
        }
    }

    /// Puts `BITS` bits of each code, from bit `from` up, back to back from `byte`.
    #[inline(always)]
    pub fn put_stream<const BITS: usize>(&mut self, byte: usize, codes: &[Words<S>], from: u32) {
        for (i, codes) in codes.chunks_exact(32 / BITS).enumerate() {
            let mut word = Words::<S>::splat(codes[0].token(), 0);
            for (k, &code) in codes.iter().enumerate() {
                word |= ((code >> from) & ((1 << BITS) - 1)) << (k * BITS) as u32;
            }
            self.put_bits(8 * (byte + 4 * i), word);
        }
    }

    /// Puts the low four bits of code `j` and of code `j + 16` in byte `byte + j`.
    #[inline(always)]
    pub fn put_split_nibbles(&mut self, byte: usize, codes: &[Words<S>; 32]) {
        self.put_bytes::<4>(byte, 0, &codes[..16], 0);
        self.put_bytes::<4>(byte, 4, &codes[16..], 0);
    }

    /// Stores a scale as an f16 and returns it as stored.
    #[inline(always)]
    pub fn put_half(&mut self, byte: usize, value: Floats<S>) -> Floats<S> {
        let stored = self.checked_half(value);
        self.put(byte, 0, half_bits::<S>(stored));
        stored
    }

    /// The nearest f16. One that overflows is clamped and counted.
    #[inline(always)]
    pub fn checked_half(&mut self, value: Floats<S>) -> Floats<S> {
        // From here up an f16 would round to infinity.
        self.report_clamped(value.abs().simd_ge(LARGEST_HALF + 16.0));
        value.round_to_half()
    }

    #[inline(always)]
    pub fn report_clamped(&mut self, lanes: S::mask32s) {
        self.clamped |= lanes;
    }

    /// Writes a block from each of the first lanes, starts afresh, and returns how many were clamped.
    #[inline(always)]
    pub fn drain_into(&mut self, blocks: &mut [u8], block_bytes: usize) -> usize {
        for (lane, block) in blocks.chunks_exact_mut(block_bytes).enumerate().take(lane_count::<S>()) {
            let (whole, rest) = block.as_chunks_mut::<4>();
            for (bytes, word) in whole.iter_mut().zip(&self.words) {
                *bytes = word[lane].to_le_bytes();
            }
            rest.copy_from_slice(&self.words[block_bytes / 4][lane].to_le_bytes()[..block_bytes % 4]);
        }
        let clamped = self.clamped.to_bitmask() & ((1 << (blocks.len() / block_bytes)) - 1);
        let simd = self.clamped.token();
        self.words[..block_bytes.div_ceil(4)].fill(Words::<S>::splat(simd, 0));
        self.clamped = S::mask32s::splat(simd, false);
        clamped.count_ones() as usize
    }

    /// Puts `value` anywhere, counting bits from the start of the block.
    #[inline(always)]
    pub fn put_bits(&mut self, bit: usize, value: Words<S>) {
        self.words[bit / 32] |= value << (bit % 32) as u32;
        if !bit.is_multiple_of(32) {
            self.words[bit / 32 + 1] |= value >> (32 - bit % 32) as u32;
        }
    }
}

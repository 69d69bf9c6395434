//! Reading the fields of a block.

use half::f16;

/// The little-endian f16 at byte `at`.
#[inline(always)]
pub fn f16_at(block: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(block, at)).to_f32_const()
}

#[inline(always)]
pub fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

#[inline(always)]
pub fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]])
}

/// Element `i` of a stream of `BITS`-bit fields that starts at the lowest bit of the first byte.
#[inline(always)]
pub fn stream<const BITS: usize>(bytes: &[u8], i: usize) -> u8 {
    (bytes[i * BITS / 8] >> (i * BITS % 8)) & ((1 << BITS) - 1)
}

/// 32 codes from 16 bytes, byte `j` holding code `j` in its low nibble and `j + 16` in its high one.
#[inline(always)]
pub fn split_nibbles(bytes: &[u8]) -> [u8; 32] {
    let mut codes = [0; 32];
    for (j, byte) in bytes[..16].iter().enumerate() {
        codes[j] = byte & 15;
        codes[j + 16] = byte >> 4;
    }
    codes
}

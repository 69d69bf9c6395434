// 16 bytes of scales, 32 of fifth bits (bit g for group g), 128 of nibbles.

#include "k_scales.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let fifth_bits = load16_from_bit(block + 16u + part % 2u * 16u, part & 6u);
    let nibbles = load16(block + 48u + 16u * part);
    let first = field(nibbles, 0u, 4u) + (fifth_bits & vec4u(0x01010101u)) * 16u;
    let second = field(nibbles, 4u, 4u) + (fifth_bits & vec4u(0x02020202u)) * 8u;
    return unit_under_header(load16(block), part, first, second);
}

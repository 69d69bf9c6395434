// 32 bytes of third bits, 64 of 2-bit codes, 12 of 6-bit scales, f16 `d`.

#include "two_bit_planes.wgsl"

const ZERO = 4;

fn decode(block: u32, part: u32) -> Unit {
    let planes = load_planes(block + 32u, part);
    let third_bits = load16_from_bit(block + part % 2u * 16u, part & 6u);
    let first = field(planes, 0u, 2u) + (third_bits & vec4u(0x01010101u)) * 4u;
    let second = field(planes, 2u, 2u) + (third_bits & vec4u(0x02020202u)) * 2u;

    // Group g has a nibble of byte g % 8, and two bits of byte 8 + g % 4. Here are four groups at once.
    let tail = load14(block + 96u);
    let nibbles = (select(tail.x, tail.y, (part & 2u) != 0u) >> (part & 4u)) & 0x0f0f0f0fu;
    let four = nibbles + ((tail.z >> (part & 6u)) & 0x03030303u) * 16u;
    let steps = (vec2u(four) >> (part % 2u * 8u + vec2u(0u, 16u))) & vec2u(63u);
    return unit_of(first, second, two_halves(tail.w).x * (vec2f(steps) - 32.0));
}

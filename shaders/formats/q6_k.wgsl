// 128 bytes of low nibbles, 64 of high 2-bit pairs, 16 signed scales, f16 `d`.
// A unit is 16 bytes of nibbles: two groups of 16 that lie 64 apart.

#define INTEGER_CODES
#define SPLIT_RUNS
#include "fields.wgsl"

const ZERO = 32;

fn first_group(part: u32) -> u32 {
    return part / 4u * 8u + part % 4u;
}

fn run_starts(part: u32) -> vec2u {
    return first_group(part) * 4u + vec2u(0u, 16u);
}

fn decode(block: u32, part: u32) -> Unit {
    let nibbles = load16(block + 16u * part);
    let pairs = load16_from_bit(block + 128u + part / 4u * 32u + part % 2u * 16u, part & 2u);
    let first = field(nibbles, 0u, 4u) + (pairs & vec4u(0x03030303u)) * 16u;
    let second = field(nibbles, 4u, 4u) | (pairs & vec4u(0x30303030u));

    // The two scales are four bytes apart, so they sit alike in neighbouring words.
    let at = block + 192u + first_group(part);
    let at_top = vec2u(words[at / 4u], words[at / 4u + 1u]) << vec2u(24u - at % 4u * 8u);
    let steps = bitcast<vec2i>(at_top) >> vec2u(24u);
    return unit_of(first, second, load_half(block + 208u) * vec2f(steps));
}

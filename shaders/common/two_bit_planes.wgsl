// How q2_k and q3_k lay out 2-bit codes: every 128 weights have 32 bytes, and each 32 of them has two
// bits of those bytes. A unit is one nibble of 16 bytes: two groups of 16 that lie 32 apart.

#pragma once
#define INTEGER_CODES
#define SPLIT_RUNS
#include "fields.wgsl"

// The first of the unit's two groups. The other is two further on.
fn first_group(part: u32) -> u32 {
    return part / 2u * 4u + part % 2u;
}

fn run_starts(part: u32) -> vec2u {
    return first_group(part) * 4u + vec2u(0u, 8u);
}

// The first run's codes are bits 0 and 1 of each byte, the second's bits 2 and 3.
fn load_planes(codes: u32, part: u32) -> vec4u {
    return load16_from_bit(codes + part / 4u * 32u + part % 2u * 16u, (part & 2u) * 2u);
}

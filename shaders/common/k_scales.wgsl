// The first 16 bytes of q4_k and q5_k: f16 `d` and `dmin`, then eight 6-bit scales and minima.
// A unit is 16 bytes of nibbles: half of each of two neighbouring groups of 32.

#pragma once
#define INTEGER_CODES
#define MINIMUM
#define SPLIT_RUNS
#include "fields.wgsl"

const ZERO = 0;

fn run_starts(part: u32) -> vec2u {
    return part / 2u * 16u + part % 2u * 4u + vec2u(0u, 8u);
}

fn unit_under_header(header: vec4u, part: u32, first: vec4u, second: vec4u) -> Unit {
    // Two groups at once, a byte each: x for the scales and y for the minima. The first four groups
    // have the low six bits of a byte. The last four have a nibble, and those bytes' top two bits.
    let bytes = header.yzw >> vec3u((part & 2u) * 8u);
    let early = bytes.xy & vec2u(0x3f3fu);
    let late = ((bytes.zz >> vec2u(0u, 4u)) & vec2u(0x0f0fu)) | ((bytes.xy >> vec2u(2u)) & vec2u(0x3030u));
    let steps = select(early, late, part >= 4u);
    let d = two_halves(header.x);
    return unit_with_minimum(first, second, d.x * byte_pair(steps.x), d.y * byte_pair(steps.y));
}

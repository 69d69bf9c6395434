// The IQ2 and IQ3 formats: a point has 64 plus a magnitude in each byte, and the signs are stored apart.

#pragma once
#include "codebook.wgsl"
#include "fields.wgsl"

const ZERO = 64;

// 16 magnitudes, with a set bit of `minuses` for each that is negative.
fn with_signs(points: vec4u, minuses: u32) -> vec4u {
    let ones = spread_bits(minuses);
    return (points ^ (ones * 127u)) + ones;
}

// The 16 signs from seven in each byte. An eighth makes each byte's number of minuses even.
fn even_signs(sevens: vec2u) -> u32 {
    let stored = sevens & vec2u(127u);
    let bytes = stored | ((countOneBits(stored) & vec2u(1u)) << vec2u(7u));
    return bytes.x | (bytes.y << 8u);
}

// For a word of 4 x 7 signs under a 4-bit step, in whose unit `d` is.
fn unit_under_signs(first: vec4u, second: vec4u, word: u32, d: f32) -> Unit {
    let sevens = vec4u(word) >> vec4u(0u, 7u, 14u, 21u);
    let scale = vec2f(d * (0.5 + f32(word >> 28u)));
    return unit_of(with_signs(first, even_signs(sevens.xy)), with_signs(second, even_signs(sevens.zw)), scale);
}

// For a byte that has a step for each run.
fn iq2_scales(d: f32, steps: u32) -> vec2f {
    return d * 0.25 * (0.5 + vec2f(vec2u(steps, steps >> 4u) & vec2u(15u)));
}

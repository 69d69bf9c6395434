// The IQ2 and IQ3 formats: a point has 64 plus a magnitude in each byte, and the signs are stored apart.

#pragma once
#define TABLE
#include "codebook.wgsl"

const ZERO = 64;

// For four signs, 63 in the byte of each minus. Arithmetic limits these formats, and this spares most of it.
alias Level = u32;
const LEVELS = array<Level, 16>(
    0x00000000, 0x0000003f, 0x00003f00, 0x00003f3f, 0x003f0000, 0x003f003f, 0x003f3f00, 0x003f3f3f,
    0x3f000000, 0x3f00003f, 0x3f003f00, 0x3f003f3f, 0x3f3f0000, 0x3f3f003f, 0x3f3f3f00, 0x3f3f3f3f,
);

// 16 magnitudes, with a set bit of `minuses` for each that is negative.
fn with_signs(points: vec4u, minuses: u32) -> vec4u {
    let masks = look_up_four(minuses, 0u, 4u);
    return (points ^ masks) - masks;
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

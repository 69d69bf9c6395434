// Four-bit floats under a power of two. Doubled, their magnitudes are the integers 0 1 2 3 4 6 8 12,
// and arithmetic on whole words finds those faster than a table.

#pragma once
#define INTEGER_CODES
#include "fields.wgsl"

const ZERO = 16;

// The magnitude of every nibble: its low three bits `m`, plus `m - 4` from 4 up, plus 2 at 7.
fn magnitudes(nibbles: vec4u) -> vec4u {
    let above_four = nibbles & (((nibbles >> vec4u(2u)) & vec4u(0x11111111u)) * 3u);
    let at_seven = above_four & (above_four << vec4u(1u)) & vec4u(0x22222222u);
    return (nibbles & vec4u(0x77777777u)) + above_four + at_seven;
}

// 16 plus or minus the magnitude, for the nibble at bit `start` of each byte.
fn with_sign(nibbles: vec4u, sizes: vec4u, start: u32) -> vec4u {
    let negative = field(nibbles, start + 3u, 1u);
    return (field(sizes, start, 4u) ^ (0x10101010u - negative)) + negative;
}

// For the low nibbles, and for the high.
fn signed_codes(nibbles: vec4u) -> array<vec4u, 2> {
    let sizes = magnitudes(nibbles);
    return array(with_sign(nibbles, sizes, 0u), with_sign(nibbles, sizes, 4u));
}

// The scale is 2^(e - 128).
fn unit_under_exponent(e: u32, nibbles: vec4u) -> Unit {
    let codes = signed_codes(nibbles);
#ifdef DEQUANT
    // Below 2 it is subnormal and a GPU may flush it, though the weights themselves need not be.
    let tiny = e < 2u;
    var unit = unit_of(codes[0], codes[1], vec2f(bitcast<f32>(select(e - 1u, e + 1u, tiny) << 23u)));
    unit.factor = select(1.0, 0.25, tiny);
#else
    // In a sum, such a block may as well be flushed. An `e` of 255 is in no valid file.
    var unit = unit_of(codes[0], codes[1], vec2f(bitcast<f32>(e << 23u)));
    unit.factor = 0.5;
#endif
    return unit;
}

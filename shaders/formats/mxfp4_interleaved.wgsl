// The exponent `e`, then a 4-bit stream. An `e` of 255 makes the block NaN.

#include "fp4.wgsl"

// The 16 nibbles of two words, one to a byte.
fn spread_nibbles(stream: vec2u) -> vec4u {
    let quads = (stream.xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
    let pairs = (quads | (quads << vec4u(8u))) & vec4u(0x00ff00ffu);
    return (pairs | (pairs << vec4u(4u))) & vec4u(0x0f0f0f0fu);
}

fn decode(block: u32, part: u32) -> Unit {
    let e = load_byte(block);
    let stream = load16(block + 1u);
    let nibbles = spread_nibbles(stream.xy) | (spread_nibbles(stream.zw) << vec4u(4u));
    var unit = unit_under_exponent(e, nibbles);
    // From bits, since a constant NaN does not compile.
    unit.factor = bitcast<f32>(select(bitcast<u32>(unit.factor), 0x7fc00000u, e == 255u));
    return unit;
}

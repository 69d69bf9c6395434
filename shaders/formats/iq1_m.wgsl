// 32 low bytes of indices; a nibble for each, of 3 high bits and the shift's sign; four u16, each of four
// 3-bit steps under one nibble of `d`.

#include "iq1_points.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let nibbles = vec4u(load2(block + 32u + 2u * part)) >> vec4u(0u, 4u, 8u, 12u);
    let indices = unpack4xU8(load4(block + 4u * part)) | ((nibbles & vec4u(7u)) << vec4u(8u));
    let tail = vec2u(load4(block + 48u), load4(block + 52u));
    let bytes = ((tail >> vec2u(12u)) & vec2u(15u)) | ((tail >> vec2u(24u)) & vec2u(0xf0u));
    let steps = select(tail.x, tail.y, part >= 4u) >> ((part & 2u) * 8u + part % 2u * 6u);
    let d = two_halves(bytes.x | (bytes.y << 8u)).x;
    return unit_of_points(indices, (nibbles >> vec4u(3u)) & vec4u(1u), d, vec2u(steps, steps >> 3u));
}

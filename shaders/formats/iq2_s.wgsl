// f16 `d`; 32 low bytes of indices; 32 bytes of signs; the indices' high two bits; a 4-bit step for each 16.

#include "signed_points.wgsl"

alias Point = vec2u;
const POINTS = 1024u;

fn decode(block: u32, part: u32) -> Unit {
    let tops = (vec4u(load_byte(block + 66u + part)) << vec4u(8u, 6u, 4u, 2u)) & vec4u(0x300u);
    let i = unpack4xU8(load4(block + 2u + 4u * part)) | tops;
    let signs = load4(block + 34u + 4u * part);
    let first = with_signs(vec4u(point(i.x), point(i.y)), signs);
    let second = with_signs(vec4u(point(i.z), point(i.w)), signs >> 16u);
    return unit_of(first, second, iq2_scales(load_half(block), load_byte(block + 74u + part)));
}

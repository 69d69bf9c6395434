// f16 `d`; for each 8 weights, a 9-bit index under 7 signs; a 4-bit step for each 16.

#include "signed_points.wgsl"

alias Point = vec2u;
const POINTS = 512u;

fn decode_run(two: u32) -> vec4u {
    let points = vec4u(point(two & 511u), point((two >> 16u) & 511u));
    return with_signs(points, even_signs(vec2u(two >> 9u, two >> 25u)));
}

fn decode(block: u32, part: u32) -> Unit {
    let at = block + 2u + 8u * part;
    let scale = iq2_scales(load_half(block), load_byte(block + 66u + part));
    return unit_of(decode_run(load4(at)), decode_run(load4(at + 4u)), scale);
}

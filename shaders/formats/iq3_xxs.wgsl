// f16 `d`; 64 indices; for each 32 weights, a word of 4 x 7 signs under a 4-bit step.

#include "signed_points.wgsl"

alias Point = u32;
const POINTS = 256u;

fn four_points(indices: u32) -> vec4u {
    let i = unpack4xU8(indices);
    return vec4u(point(i.x), point(i.y), point(i.z), point(i.w));
}

fn decode(block: u32, part: u32) -> Unit {
    let at = block + 2u + 8u * part;
    let signs = load4(block + 66u + 4u * part);
    return unit_under_signs(four_points(load4(at)), four_points(load4(at + 4u)), signs, load_half(block) * 0.5);
}

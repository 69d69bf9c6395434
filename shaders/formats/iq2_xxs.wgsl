// f16 `d`; for each 32 weights, four indices and a word of 4 x 7 signs under a 4-bit step.

#include "signed_points.wgsl"

alias Point = vec2u;
const POINTS = 256u;

fn decode(block: u32, part: u32) -> Unit {
    let at = block + 2u + 8u * part;
    let i = unpack4xU8(load4(at));
    let d = load_half(block) * 0.25;
    return unit_under_signs(vec4u(point(i.x), point(i.y)), vec4u(point(i.z), point(i.w)), load4(at + 4u), d);
}

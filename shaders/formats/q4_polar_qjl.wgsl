// With the QJL correction on: every level moves by a fixed amount, up or down by a fixed pattern that
// one bit of the block inverts.

#include "polar.wgsl"

const CORRECTION = 0.044194173824159216;
// The low bits of a xorshift generator seeded with 42.
const UPWARD = vec4u(0x3a34cb04u, 0xa3cbe854u, 0xda7910f5u, 0x972526b1u);

fn decode(block: u32, part: u32) -> Unit {
    var unit = decode_codes(block, part);
    unit.extra = select(~UPWARD[part], UPWARD[part], (load_byte(block + 66u) & 1u) == 1u);
    return unit;
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    let upward = vec4u(unit.extra) & (vec4u(1u, 2u, 4u, 8u) << vec4u(4u * quad));
    return centroids(unit, quad) + select(vec4f(-CORRECTION), vec4f(CORRECTION), upward != vec4u());
}

// 64 bytes of 2-bit codes, f16 `d`.

#include "two_bit_planes.wgsl"

const ZERO = 1;

fn decode(block: u32, part: u32) -> Unit {
    let planes = load_planes(block, part);
    return unit_of(field(planes, 0u, 2u), field(planes, 2u, 2u), vec2f(load_half(block + 64u)));
}

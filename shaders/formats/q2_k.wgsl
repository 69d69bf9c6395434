// 16 bytes of scale (low nibble) and minimum, 64 of 2-bit codes, f16 `d` and `dmin`.

#define MINIMUM
#include "two_bit_planes.wgsl"

const ZERO = 0;

fn decode(block: u32, part: u32) -> Unit {
    let planes = load_planes(block + 16u, part);
    let bytes = vec2u(load4(block + part / 2u * 4u)) >> (part % 2u * 8u + vec2u(0u, 16u));
    let d = two_halves(load4(block + 80u));
    let scale = d.x * vec2f(bytes & vec2u(15u));
    let minimum = d.y * vec2f((bytes >> vec2u(4u)) & vec2u(15u));
    return unit_with_minimum(field(planes, 0u, 2u), field(planes, 2u, 2u), scale, minimum);
}

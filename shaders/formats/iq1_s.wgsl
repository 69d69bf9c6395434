// f16 `d`; 32 low bytes of indices; for each 32 weights, 4 x 3 high bits, a 3-bit step and the shift's sign.

#include "iq1_points.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let high = load2(block + 34u + 2u * part);
    let tops = vec4u(high << 8u, high << 5u, high << 2u, high >> 1u) & vec4u(0x700u);
    let indices = unpack4xU8(load4(block + 2u + 4u * part)) | tops;
    return unit_of_points(indices, vec4u((high >> 15u) & 1u), load_half(block), vec2u(high >> 12u));
}

// 16 bytes of scales, 128 of nibbles.

#include "k_scales.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let nibbles = load16(block + 16u + 16u * part);
    return unit_under_header(load16(block), part, field(nibbles, 0u, 4u), field(nibbles, 4u, 4u));
}

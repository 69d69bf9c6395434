fn decode(block: u32, part: u32) -> Unit {
    return unit_of(load16(block), load16(block + 16u), vec2f(1.0));
}

#include "f32_levels.wgsl"

// WGSL has no f64, so its bits are cut down to an f32's. What would be subnormal there becomes zero.

fn narrow(bits: vec2u) -> u32 {
    let sign = bits.y & 0x80000000u;
    let high = bits.y & 0x7fffffffu;
    if high >= 0x47f00000u {
        let is_nan = (high | u32(bits.x != 0u)) > 0x7ff00000u;
        return sign | select(0x7f800000u, 0x7fc00000u, is_nan);
    }
    let rounded = (((high - 0x38000000u) << 3u) | (bits.x >> 29u)) + ((bits.x >> 28u) & 1u);
    return sign | select(rounded, 0u, high < 0x38100000u);
}

fn narrow_four(at: u32) -> vec4u {
    let first = load16(at);
    let second = load16(at + 16u);
    return vec4u(narrow(first.xy), narrow(first.zw), narrow(second.xy), narrow(second.zw));
}

fn decode(block: u32, part: u32) -> Unit {
    return unit_of(narrow_four(block), narrow_four(block + 32u), vec2f(1.0));
}

#include "f32_levels.wgsl"

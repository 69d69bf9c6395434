// The bits of an f32 as an f16. One that is too large becomes the largest.

#pragma once

// To the nearest, with ties to even. A driver's own conversion may round towards zero, and flush subnormals.
fn to_half(value: f32) -> u32 {
    let sign = (bitcast<u32>(value) >> 16u) & 0x8000u;
    let size = min(abs(value), 65504.0);
    let bits = bitcast<u32>(size) - (112u << 23u);
    let normal = (bits + 0xfffu + ((bits >> 13u) & 1u)) >> 13u;
    return sign | select(normal, u32(round(size * 0x1p24f)), size < 0x1p-14f);
}

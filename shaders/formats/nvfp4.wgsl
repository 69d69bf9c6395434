// An unsigned E4M3 for each 16 weights; then for each 16, code j and code j + 8 in byte j.

#include "fp4.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let codes = signed_codes(load16(block + 4u + 16u * part));
    // Moved up, an E4M3 is an f16 that is 256 times too small. ggml takes its NaN for zero.
    let both = load2(block + 2u * part);
    let stored = vec2u(both, both >> 8u) & vec2u(0xffu);
    let bytes = select(stored & vec2u(0x7fu), vec2u(), stored == vec2u(0x7fu));
    let scale = two_halves((bytes.x << 7u) | (bytes.y << 23u)) * 128.0;
    return unit_of(vec4u(codes[0].xy, codes[1].xy), vec4u(codes[0].zw, codes[1].zw), scale);
}

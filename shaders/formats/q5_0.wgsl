// f16 `d`, 4 bytes of fifth bits, 16 of nibbles.

#define INTEGER_CODES
#include "fields.wgsl"

const ZERO = 16;

fn decode(block: u32, part: u32) -> Unit {
    let start = load_scale_and_codes(block);
    let nibbles = load16(block + 6u);
    let first = field(nibbles, 0u, 4u) + spread_bits(start.codes.x) * 16u;
    let second = field(nibbles, 4u, 4u) + spread_bits(start.codes.x >> 16u) * 16u;
    return unit_of(first, second, vec2f(start.scale));
}

#ifdef ENCODING
fn put_code(block: u32, index: u32, code: u32) {
    put(block + 2u, index, code >> 4u);
    put_nibble(block + 6u, index, code);
}
#endif

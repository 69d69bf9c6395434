// f16 `d` and `m`, 4 bytes of fifth bits, 16 of nibbles.

#define INTEGER_CODES
#define MINIMUM
#include "fields.wgsl"

const ZERO = 0;

fn decode(block: u32, part: u32) -> Unit {
    let d = two_halves(load4(block));
    let fifth_bits = load4(block + 4u);
    let nibbles = load16(block + 8u);
    let first = field(nibbles, 0u, 4u) + spread_bits(fifth_bits) * 16u;
    let second = field(nibbles, 4u, 4u) + spread_bits(fifth_bits >> 16u) * 16u;
    return unit_with_minimum(first, second, d.xx, -d.yy);
}

#ifdef ENCODING
fn put_code(block: u32, index: u32, code: u32) {
    put(block + 4u, index, code >> 4u);
    put_nibble(block + 8u, index, code);
}
#endif

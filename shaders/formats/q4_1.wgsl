// f16 `d` and `m`, 16 bytes of nibbles.

#define INTEGER_CODES
#define MINIMUM
#include "fields.wgsl"

const ZERO = 0;

fn decode(block: u32, part: u32) -> Unit {
    let d = two_halves(load4(block));
    let nibbles = load16(block + 4u);
    return unit_with_minimum(field(nibbles, 0u, 4u), field(nibbles, 4u, 4u), d.xx, -d.yy);
}

#ifdef ENCODING
fn put_code(block: u32, index: u32, code: u32) {
    put_nibble(block + 4u, index, code);
}
#endif

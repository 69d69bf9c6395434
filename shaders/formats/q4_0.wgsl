// f16 `d`, 16 bytes of nibbles.

#define INTEGER_CODES
#include "fields.wgsl"

const ZERO = 8;

fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_scale_and_codes(block);
    return unit_of(field(loaded.codes, 0u, 4u), field(loaded.codes, 4u, 4u), vec2f(loaded.scale));
}

#ifdef ENCODING
fn put_code(block: u32, index: u32, code: u32) {
    put_nibble(block + 2u, index, code);
}
#endif

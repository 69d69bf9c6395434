// f16 `d`, 16 bytes of nibbles.

#include "iq4_levels.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_scale_and_codes(block);
    return unit_of_nibbles(loaded.codes, loaded.scale);
}

#ifdef ENCODING
const LEVELS = array<f32, 16>(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);

fn put_code(block: u32, index: u32, code: u32) {
    put_nibble(block + 2u, index, code);
}
#endif

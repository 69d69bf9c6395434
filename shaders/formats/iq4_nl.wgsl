// f16 `d`, 16 bytes of nibbles.

#include "iq4_levels.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_scale_and_codes(block);
    return unit_of_nibbles(loaded.codes, loaded.scale);
}

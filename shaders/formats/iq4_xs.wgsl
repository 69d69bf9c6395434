// f16 `d`; the high two bits, then the low four, of eight scales; 16 bytes of nibbles for each 32.

#include "iq4_levels.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let start = load4(block);
    let steps = ((start >> (16u + 2u * part)) & 3u) * 16u + ((load4(block + 4u) >> (4u * part)) & 15u);
    return unit_of_nibbles(load16(block + 8u + 16u * part), two_halves(start).x * (f32(steps) - 32.0));
}

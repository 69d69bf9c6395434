// The exponent `e`, then code j and code j + 16 in byte j.

#include "fp4.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_byte_and_codes(block);
    return unit_under_exponent(loaded.byte, loaded.codes);
}

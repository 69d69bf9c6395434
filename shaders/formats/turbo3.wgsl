// Four parts of 14 bytes: f16 `d`, a 2-bit stream of the codes' low bits, a 1-bit stream of their high bit.

#include "turbo.wgsl"

fn load_part(block: u32, part: u32) -> ScaleAndCodes {
    return load_scale_and_codes(block + 14u * part);
}

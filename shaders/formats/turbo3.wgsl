// Four parts of 14 bytes: f16 `d`, a 2-bit stream of the codes' low bits, a 1-bit stream of their high bit.

#include "turbo.wgsl"

fn load_part(block: u32, part: u32) -> ScaleAndCodes {
    return load_scale_and_codes(block + 14u * part);
}

#ifdef ENCODING
const ENCODING_GAIN = 1.0;

fn put_code(block: u32, index: u32, code: u32) {
    let part = block + index / 32u * 14u;
    put(part + 2u, index % 32u * 2u, code & 3u);
    put(part + 10u, index % 32u, code >> 2u);
}
#endif

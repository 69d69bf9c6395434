// f16 `d`, a 2-bit stream of the codes' low bits, a 1-bit stream of their high bit.

#include "turbo.wgsl"

fn load_part(block: u32, part: u32) -> ScaleAndCodes {
    let low = block + 2u + 8u * part;
    return ScaleAndCodes(load_half(block), vec4u(load4(low), load4(low + 4u), load4(block + 34u + 4u * part), 0u));
}

#ifdef ENCODING
const ENCODING_GAIN = 1.0;

fn put_code(block: u32, index: u32, code: u32) {
    put(block + 2u, 2u * index, code & 3u);
    put(block + 34u, index, code >> 2u);
}
#endif

// f16 `d`, 32 signed bytes.

#define INTEGER_CODES
#define SIGNED

const ZERO = 0;

fn decode(block: u32, part: u32) -> Unit {
    let start = load_scale_and_codes(block);
    return unit_of(start.codes, load16(block + 18u), vec2f(start.scale));
}

#ifdef ENCODING
fn put_code(block: u32, index: u32, code: u32) {
    put(block + 2u + index, 0u, code);
}
#endif

// f16 `d`, a 2-bit stream.

#define INTEGER_CODES

const ZERO = 1;

// The 16 codes of a word, one to a byte.
fn spread_pairs(stream: u32) -> vec4u {
    let quads = unpack4xU8(stream);
    return (((quads * 0x1001u) & vec4u(0x000f000fu)) * 0x41u) & vec4u(0x03030303u);
}

fn decode(block: u32, part: u32) -> Unit {
    let at = block + 2u + 8u * part;
    return unit_of(spread_pairs(load4(at)), spread_pairs(load4(at + 4u)), vec2f(load_half(block)));
}

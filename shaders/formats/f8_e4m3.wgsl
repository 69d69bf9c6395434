// Moved up, an E4M3 is an f16 that is 256 times too small. Its NaN, which no valid file has, comes out as 480.

fn decode(block: u32, part: u32) -> Unit {
    return unit_of(vec4u(load4(block), load4(block + 4u), 0u, 0u), vec4u(), vec2f(256.0));
}

// Bytes 1 and 3.
fn odd_bytes(word: u32) -> vec2f {
    return two_halves(((word & 0x7f007f00u) >> 1u) | (word & 0x80008000u));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    return vec4f(odd_bytes(unit.words[quad] << 8u), odd_bytes(unit.words[quad])).xzyw;
}

// f16 `d`, a 1-bit stream. A weight is `(2 * bit - 1) * d`.

#define INTEGER_CODES

const ZERO = 1;

// Twice each of 16 bits, one to a byte.
fn doubled_bits(bits: u32) -> vec4u {
    let nibbles = (vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    return (nibbles * 0x00408102u) & vec4u(0x02020202u);
}

fn decode(block: u32, part: u32) -> Unit {
    let bits = load4(block + 2u + 4u * part);
    return unit_of(doubled_bits(bits), doubled_bits(bits >> 16u), vec2f(load_half(block)));
}

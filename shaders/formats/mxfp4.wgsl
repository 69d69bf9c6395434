// The exponent `e`, then code j and code j + 16 in byte j.

#import fp4

fn decode(block: u32, part: u32) -> Unit {
    let nibbles = load16(block + 1u);
    return unit_under_exponent(load_byte(block), signed_codes(nibbles, 0u), signed_codes(nibbles, 4u));
}

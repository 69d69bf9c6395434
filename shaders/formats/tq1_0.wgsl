// Bytes of five base-3 digits each, in stretches of 32, 16 and 4; f16 `d`. A stretch gives all its first digits,
// then all its second ones, and so on.

#define INTEGER_CODES

const ZERO = 1;

// A byte is a fraction of 256. Times a power of three, the digit that is wanted comes first.
fn digits(bytes: vec4u, powers: vec4u) -> vec4u {
    let mask = vec4u(0x00ff00ffu);
    let even = (((bytes & mask) * powers) & mask) * 3u;
    let odd = ((((bytes >> vec4u(8u)) & mask) * powers) & mask) * 3u;
    return ((even >> vec4u(8u)) & vec4u(0x00030003u)) | (odd & vec4u(0x03000300u));
}

fn power_of_three(exponent: u32) -> vec4u {
    return vec4u(select((0x1b090301u >> (exponent % 4u * 8u)) & 0xffu, 81u, exponent == 4u));
}

fn decode(block: u32, part: u32) -> Unit {
    let is_early = part < 5u;
    let is_last = part == 7u;
    let digit = select(2u * part - 10u, part, is_early);
    let first = load16(block + select(32u, 0u, is_early));
    let second = load16(block + select(select(32u, 48u, is_last), 16u, is_early));
    let powers = select(power_of_three(digit + u32(!is_early)), vec4u(1u, 3u, 9u, 27u), is_last);
    let codes = digits(select(second, second.xxxx, is_last), powers);
    return unit_of(digits(first, power_of_three(digit)), codes, vec2f(load_half(block + 52u)));
}

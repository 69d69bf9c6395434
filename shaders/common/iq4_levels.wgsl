// The table of iq4_nl and iq4_xs. Its levels are signed bytes, so they serve as integer codes.

#define INTEGER_CODES
#define SIGNED
#define TABLE

const ZERO = 0;

alias Level = u32;
// -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113
const LEVELS = array<Level, 16>(129, 152, 173, 191, 207, 221, 234, 246, 1, 13, 25, 38, 53, 69, 89, 113);

// For the low nibble of each byte. Cutting each one out by itself is faster than masking the word first.
fn level_bytes(nibbles: u32) -> u32 {
    let codes = (vec4u(nibbles) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(15u);
    return dot(look_up(codes), vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
}

fn level_words(codes: vec4u) -> vec4u {
    return vec4u(level_bytes(codes.x), level_bytes(codes.y), level_bytes(codes.z), level_bytes(codes.w));
}

fn unit_of_nibbles(nibbles: vec4u, scale: f32) -> Unit {
    return unit_of(level_words(nibbles), level_words(nibbles >> vec4u(4u)), vec2f(scale));
}

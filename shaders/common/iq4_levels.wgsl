// The table of iq4_nl and iq4_xs. Its levels are signed bytes, so they serve as integer codes.

#define INTEGER_CODES
#define SIGNED
#define TABLE
#import fields

const ZERO = 0;

alias Level = u32;
// -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113
const LEVELS = array<Level, 16>(129, 152, 173, 191, 207, 221, 234, 246, 1, 13, 25, 38, 53, 69, 89, 113);

fn level_bytes(codes: u32) -> u32 {
    return dot(look_up(unpack4xU8(codes)), vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
}

fn level_words(codes: vec4u) -> vec4u {
    return vec4u(level_bytes(codes.x), level_bytes(codes.y), level_bytes(codes.z), level_bytes(codes.w));
}

fn unit_of_nibbles(nibbles: vec4u, scale: f32) -> Unit {
    return unit_of(level_words(field(nibbles, 0u, 4u)), level_words(field(nibbles, 4u, 4u)), vec2f(scale));
}

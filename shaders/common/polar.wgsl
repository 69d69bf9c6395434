// q4_polar: f16 `d`, 64 bytes of 4-bit codes, 16 for QJL. A block is `H(levels) * d / 128`.

#define TABLE
#define ROTATED
#import fields

alias Level = f32;
const LEVELS = array<Level, 16>(
    -2.754354807, -2.093562707, -1.643041510, -1.279739752, -0.9626409783, -0.6723921169, -0.3978971029, -0.1317577823,
    0.1317577823, 0.3978971029, 0.6723921169, 0.9626409783, 1.279739752, 1.643041510, 2.093562707, 2.754354807,
);

const NORMALISER = 1.0 / 128.0;
const FLIPS_BEFORE = vec4u();
const FLIPS_AFTER = vec4u();

// Words 0 to 3 have the codes of the even weights, a byte each, and words 4 to 7 those of the odd.
fn decode_codes(block: u32, part: u32) -> Unit {
    let nibbles = load16(block + 2u + 16u * part);
    return unit_of(field(nibbles, 0u, 4u), field(nibbles, 4u, 4u), vec2f(load_half(block)));
}

fn centroids(unit: Unit, quad: u32) -> vec4f {
    let even = unpack4xU8(unit.words[quad / 2u]);
    let odd = unpack4xU8(unit.words[quad / 2u + 4u]);
    let first = quad % 2u * 2u;
    return look_up(vec4u(even[first], odd[first], even[first + 1u], odd[first + 1u]));
}

// Four parts of 14 bytes: f16 `d`, a 2-bit stream of the codes' low bits, a 1-bit stream of their high bit.

#define TABLE
#define ROTATED

alias Level = f32;
const LEVELS = array<Level, 16>(
    -0.190685, -0.117832, -0.065717, -0.021460, 0.021460, 0.065717, 0.117832, 0.190685,
    0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
);

const NORMALISER = 0.08838834764831845;
const FLIPS_BEFORE = vec4u(0xe46a0359u, 0x42f85949u, 0xa4c63bbbu, 0x49f250a9u);
const FLIPS_AFTER = vec4u(0x16acee90u, 0x3f628fdcu, 0xb7a5357au, 0xbea56562u);

// Byte j of `low` has the low bits of four weights, and the low nibble of byte j of `high` their high
// bits. Word i of the result has the i-th of each four.
fn join_planes(low: u32, high: u32) -> vec4u {
    let low_bits = (vec4u(low) >> vec4u(0u, 2u, 4u, 6u)) & vec4u(0x03030303u);
    return low_bits | (vec4u(high << 2u, high << 1u, high, high >> 1u) & vec4u(0x04040404u));
}

// Byte j of word i is the code of weight 8j + i, the order in which the high bits already lie.
fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_scale_and_codes(block + 14u * part);
    let a = unpack4xU8(loaded.codes.x);
    let b = unpack4xU8(loaded.codes.y);
    let first = join_planes(pack4xU8(vec4u(a.xz, b.xz)), loaded.codes.z);
    let second = join_planes(pack4xU8(vec4u(a.yw, b.yw)), loaded.codes.z >> 4u);
    return unit_of(first, second, vec2f(loaded.scale));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    let first = quad % 2u * 4u;
    let w = vec4u(unit.words[first], unit.words[first + 1u], unit.words[first + 2u], unit.words[first + 3u]);
    return look_up((w >> vec4u(quad / 2u * 8u)) & vec4u(0xffu));
}

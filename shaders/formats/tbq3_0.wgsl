// f16 `d`, a 3-bit stream.

#define TABLE
#define ROTATED

alias Level = f32;
// Twice over, since a lookup takes a fourth bit from the next code.
const LEVELS = array<Level, 16>(
    -2.1519457, -1.3439093, -0.7560053, -0.2450942, 0.2450942, 0.7560053, 1.3439093, 2.1519457,
    -2.1519457, -1.3439093, -0.7560053, -0.2450942, 0.2450942, 0.7560053, 1.3439093, 2.1519457,
);

const NORMALISER = 0.1767766952966369;
const FLIPS_BEFORE = vec4u(0x5a69b4d2u);
const FLIPS_AFTER = vec4u();

// Word k has the four codes of quad k in its low 12 bits.
fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_scale_and_codes(block);
    let c = loaded.codes;
    let first = vec4u(c.x, c.x >> 12u, (c.x >> 24u) | (c.y << 8u), c.y >> 4u);
    let second = vec4u(c.y >> 16u, (c.y >> 28u) | (c.z << 4u), c.z >> 8u, c.z >> 20u);
    return unit_of(first, second, vec2f(loaded.scale));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    return look_up_four(unit.words[quad], 0u, 3u);
}

#ifdef ENCODING
const ENCODING_GAIN = 1.0;

fn put_code(block: u32, index: u32, code: u32) {
    // A code may straddle two words.
    for (var bit = 0u; bit < 3u; bit++) {
        put(block + 2u, 3u * index + bit, (code >> bit) & 1u);
    }
}
#endif

// A bf16 is the top half of an f32.

#define BRAIN_FLOAT

fn decode(block: u32, part: u32) -> Unit {
    return unit_of(load16(block), vec4u(), vec2f(1.0));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    let pairs = vec2u(unit.words[2u * quad], unit.words[2u * quad + 1u]);
    return bitcast<vec4f>((pairs.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
}

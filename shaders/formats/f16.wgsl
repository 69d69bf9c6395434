#define STORED_AS_HALVES

fn decode(block: u32, part: u32) -> Unit {
    return unit_of(load16(block), vec4u(), vec2f(1.0));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    return vec4f(two_halves(unit.words[2u * quad]), two_halves(unit.words[2u * quad + 1u]));
}

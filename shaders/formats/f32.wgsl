fn decode(block: u32, part: u32) -> Unit {
    return unit_of(load16(block), load16(block + 16u), vec2f(1.0));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    let w = unit.words;
    return bitcast<vec4f>(vec4u(w[4u * quad], w[4u * quad + 1u], w[4u * quad + 2u], w[4u * quad + 3u]));
}

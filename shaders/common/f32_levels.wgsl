// For a unit whose words are its weights, as f32.

#pragma once

fn levels(unit: Unit, quad: u32) -> vec4f {
    let w = unit.words;
    return bitcast<vec4f>(vec4u(w[4u * quad], w[4u * quad + 1u], w[4u * quad + 2u], w[4u * quad + 3u]));
}

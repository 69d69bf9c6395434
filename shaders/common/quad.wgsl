// Decoding to f32. Writing is what takes the time, so a thread makes one quad, and neighbours write neighbours.

#pragma once
#include "unit.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

struct Quad {
    weights: vec4f,
    // In quads, from the start of the row.
    place: u32,
    is_in_row: bool,
}

// The `index`th quad, in the order of units, of the row at address `row`. Every thread must take part.
fn decode_quad(row: u32, index: u32, thread: u32) -> Quad {
    prepare_format(thread);
    let u = min(index / QUADS, params.units - 1u);
    let quad = index % QUADS;
    let second_run = quad >= RUN;

    let unit = load_unit(row, u);
    var chosen = vec4f();
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        chosen = select(chosen, levels(unit, k), k == quad);
    }
    var weights = chosen * select(unit.scale.x, unit.scale.y, second_run) * unit.factor;
#ifdef MINIMUM
    weights -= select(unit.minimum.x, unit.minimum.y, second_run);
#endif
#ifdef ROTATED
    weights = rotate_back(weights, thread);
#endif

    let starts = runs_of(u);
    let place = select(starts.x, starts.y, second_run) + quad % RUN;
    return Quad(weights, place, index / QUADS < params.units && 4u * place < params.cols);
}

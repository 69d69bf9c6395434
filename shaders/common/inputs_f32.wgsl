// A unit's worth of f32 activations, and its product with a unit.

#pragma once
#include "multiplicands.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;

struct Input {
    quads: array<vec4f, QUADS>,
    sums: vec2f,
}

fn load_input(token: u32, u: u32) -> Input {
    let first = token * params.input_stride;
    var input: Input;
    #unroll
    for (var k = 0u; k < QUADS; k++) {
#ifdef STAGED_INPUTS
        // The op has them in workgroup memory.
        let quad = staged_input(token, u, k);
#elif defined(TRANSPOSED)
        // An earlier pass left the same quad of every unit together, which reads 8 times as fast.
        let quad = inputs[first + k * params.units + u];
#else
        let quad = inputs[first + runs_of(u)[k / RUN] + k % RUN];
#endif
        input.quads[k] = quad * PRESCALE;
        input.sums[k / RUN] += (quad.x + quad.y) + (quad.z + quad.w);
    }
    return input;
}

fn add_product(sum: f32, unit: Unit, input: Input) -> f32 {
    var runs = vec2f();
    if PENDING_ZERO != 0.0 {
        runs = -PENDING_ZERO * input.sums;
    }
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        let w = multiplicands(unit, k);
        let x = input.quads[k];
        runs[k / RUN] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, runs[k / RUN]))));
    }
    return add_runs(sum, unit, runs, input.sums);
}

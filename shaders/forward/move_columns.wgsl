// Copies some columns of one matrix to columns of another or, with `weights`, adds multiples of them there.

#include "grid.wgsl"

struct Params {
    rows: u32,
    // How many are moved.
    columns: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
// For each, where it comes from and where it goes.
@group(0) @binding(1) var<storage, read> places: array<vec2u>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read> inputs: array<f32>;
@group(0) @binding(4) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let column = element_of(at) / params.rows;
    if column >= params.columns { return; }
    let place = places[column] * params.rows + row;
#ifdef WEIGHTS
    outputs[place.y] += weights[column] * inputs[place.x];
#else
    outputs[place.y] = inputs[place.x];
#endif
}

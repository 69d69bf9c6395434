// Runs before a product that reads enough f32 inputs for their order to matter. It leaves them as
// `load_input` wants them under TRANSPOSED: by quad within the unit, then by unit.

#include "unit.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> transposed: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * THREADS + thread;
    let place = index % params.input_stride;
    let quad = place / params.units;
    if index < params.tokens * params.input_stride {
        transposed[index] = inputs[index - place + runs_of(place % params.units)[quad / RUN] + quad % RUN];
    }
}

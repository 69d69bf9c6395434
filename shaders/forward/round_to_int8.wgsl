// Rounds each block of 32 or 256 values to 255 steps, with a thread for each four.

#include "grid.wgsl"

struct Params {
    quads: u32,
    block: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> outputs: array<vec4f>;

// The largest magnitude of each quad, and of each 32 values.
var<workgroup> of_quads: array<f32, THREADS>;
var<workgroup> of_runs: array<f32, THREADS / 8u>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let quad = inputs[min(element_of(at), params.quads - 1u)];
    of_quads[at.thread] = max(max(abs(quad.x), abs(quad.y)), max(abs(quad.z), abs(quad.w)));
    workgroupBarrier();
    if at.thread < THREADS / 8u {
        var peak = 0.0;
        for (var i = 0u; i < 8u; i++) {
            peak = max(peak, of_quads[8u * at.thread + i]);
        }
        of_runs[at.thread] = peak;
    }
    workgroupBarrier();
    let runs = params.block / 32u;
    var peak = 0.0;
    for (var i = 0u; i < runs; i++) {
        peak = max(peak, of_runs[at.thread / 8u / runs * runs + i]);
    }
    let step = peak / 127.0;
    if element_of(at) < params.quads {
        outputs[element_of(at)] = round(quad * select(0.0, 1.0 / step, step > 1.2e-38)) * step;
    }
}

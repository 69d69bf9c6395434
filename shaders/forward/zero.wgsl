// Fills a buffer with zeros.

#include "grid.wgsl"

struct Params {
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
    outputs[index] = 0.0;
}

// Rounds each block of values to 255 steps, with a thread for each block.

#include "grid.wgsl"

struct Params {
    // Of the blocks.
    count: u32,
    block: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
    let start = index * params.block;
    var peak = 0.0;
    for (var i = start; i < start + params.block; i++) {
        peak = max(peak, abs(inputs[i]));
    }
    let step = peak / 127.0;
    let inverse = select(0.0, 1.0 / step, step > 1.2e-38);
    for (var i = start; i < start + params.block; i++) {
        outputs[i] = round(inputs[i] * inverse) * step;
    }
}

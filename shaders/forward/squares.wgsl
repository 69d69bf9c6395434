// The sum of the squares of each line of a matrix, with a thread for each line.

#include "grid.wgsl"

struct Params {
    // Of the lines.
    count: u32,
    line_length: u32,
    start: u32,
    step_along: u32,
    step_across: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
    var sum = 0.0;
    for (var i = 0u; i < params.line_length; i++) {
        let value = inputs[params.start + i * params.step_along + index * params.step_across];
        sum += value * value;
    }
    sums[index] = sum;
}

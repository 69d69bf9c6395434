// Copies a block of one matrix into another. Like all those here, they lie a column after another.

#include "grid.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    input_start: u32,
    input_stride: u32,
    output_start: u32,
    output_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let column = element_of(at) / params.rows;
    if column >= params.columns { return; }
    let value = inputs[params.input_start + column * params.input_stride + row];
    outputs[params.output_start + column * params.output_stride + row] = value;
}

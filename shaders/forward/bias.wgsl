// `values = values * scale + bias`, for products with a matrix or, with EXPERTS, with each line's matrix of a stack.

#include "grid.wgsl"

struct Params {
    rows: u32,
    lines: u32,
    // Among the biases: the first row, and from one matrix to the next.
    first_row: u32,
    matrix_rows: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> experts: array<u32>;
@group(0) @binding(2) var<storage, read> scales: array<f32>;
@group(0) @binding(3) var<storage, read> biases: array<f32>;
@group(0) @binding(4) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let line = element_of(at) / params.rows;
    if line >= params.lines { return; }
    var matrix = 0u;
#ifdef EXPERTS
    matrix = experts[line];
#endif
    var value = values[element_of(at)];
#ifdef SCALES
    value *= scales[matrix];
#endif
#ifdef BIASES
    value += biases[matrix * params.matrix_rows + params.first_row + row];
#endif
    values[element_of(at)] = value;
}

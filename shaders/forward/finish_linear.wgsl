// Runs after matmul, on the products with some rows of a matrix. It applies the biases and scales.
// With ACCUMULATES, it adds to the outputs.

#include "grid.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    // Among the outputs, and among the biases.
    first_row: u32,
    first_bias: u32,
    output_stride: u32,
    // The first is applied before the biases, and the second after.
    weight_scale: f32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> products: array<f32>;
@group(0) @binding(2) var<storage, read> biases: array<f32>;
// What pack_lines.wgsl divided each row by.
@group(0) @binding(3) var<storage, read> divisors: array<f32>;
@group(0) @binding(4) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let column = element_of(at) / params.rows;
    if column >= params.columns { return; }
    var value = products[element_of(at)] * params.weight_scale;
#ifdef DIVISORS
    value *= divisors[row];
#endif
#ifdef BIASES
    value += biases[params.first_bias + row];
#endif
    let place = column * params.output_stride + params.first_row + row;
#ifdef ACCUMULATES
    outputs[place] += params.scale * value;
#else
    outputs[place] = params.scale * value;
#endif
}

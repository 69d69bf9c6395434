// Multiplies each column by a factor. The factors repeat if there are too few.

#include "grid.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    factor_count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> factors: array<f32>;
@group(0) @binding(2) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let column = element_of(at) / params.rows;
    if column >= params.columns { return; }
    values[element_of(at)] *= factors[column % params.factor_count];
}

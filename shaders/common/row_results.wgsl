// The entry point of an op with one result for each row and token. The op makes it from the sums, in `result`.

#pragma once
#include "row_sums.wgsl"

@group(0) @binding(4) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group_index(group) * ROWS;
    sum_rows(params.offset, first_row, 0u, thread);
    let row = first_row + thread % ROWS;
    if thread < RESULTS && row < params.rows {
        output[thread / ROWS * params.rows + row] = result(thread);
    }
}

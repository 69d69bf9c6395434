// output[token][slot][row] = dot(row of expert indices[token][slot], input[token])

#include "row_sums.wgsl"

@group(0) @binding(4) var<storage, read_write> output: array<f32>;
@group(0) @binding(9) var<storage, read> indices: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let line = group.z;
    let first_row = group_index(group) * ROWS;
    sum_rows(params.offset + indices[line] * params.matrix_stride, first_row, line / params.per_token, thread);
    if thread < ROWS && first_row + thread < params.rows {
        output[line * params.rows + first_row + thread] = total(0u, thread);
    }
}

// output[token][row] = silu(dot(gate row, input[token])) * dot(up row, input[token])

#import row_sums

@group(0) @binding(4) var<storage, read_write> output: array<f32>;

fn silu(g: f32) -> f32 {
    // WGSL promises nothing once `exp` overflows, so it only ever sees what is not positive.
    let decay = exp(-abs(g));
    return g * select(decay, 1.0, g >= 0.0) / (1.0 + decay);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group_index(group) * ROWS;
    sum_rows(first_row, thread);
    let row = first_row + thread % ROWS;
    if thread < RESULTS && row < params.rows {
        output[thread / ROWS * params.rows + row] = silu(total(0u, thread)) * total(1u, thread);
    }
}

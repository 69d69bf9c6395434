// output[token] = the row indices[token] as f32

#include "quad.wgsl"

#ifdef RAGGED
@group(0) @binding(4) var<storage, read_write> output: array<f32>;
#else
@group(0) @binding(4) var<storage, read_write> output: array<vec4f>;
#endif
@group(0) @binding(9) var<storage, read> indices: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let token = group.z;
    let row = params.offset + indices[token] * params.row_stride;
    let quad = decode_quad(row, group_index(group) * THREADS + thread, thread);
    if quad.is_in_row {
#ifdef RAGGED
        for (var i = 0u; i < min(params.cols - 4u * quad.place, 4u); i++) {
            output[token * params.cols + 4u * quad.place + i] = quad.weights[i];
        }
#else
        output[token * (params.cols / 4u) + quad.place] = quad.weights;
#endif
    }
}

// output = the weights as f32. The whole tensor is taken as one row.

#include "quad.wgsl"

@group(0) @binding(4) var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    var quad = decode_quad(params.offset, group_index(group) * THREADS + thread, thread);
    if quad.is_in_row {
#ifdef RAGGED
        let columns = 4u * quad.place + vec4u(0u, 1u, 2u, 3u);
        quad.weights = select(output[quad.place], quad.weights, columns < vec4u(params.cols));
#endif
        output[quad.place] = quad.weights;
    }
}

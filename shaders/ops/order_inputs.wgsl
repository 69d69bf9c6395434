// Runs before matmul: puts each token's inputs in the order in which units hold their weights, rotated if they are.

#ifdef HALVES
enable f16;
alias Ordered = vec4<f16>;
#else
alias Ordered = vec4f;
#endif

#include "unit.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> ordered: array<Ordered>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = params.tokens * params.input_stride;
    let wanted = group_index(group) * THREADS + thread;
    let index = min(wanted, quads - 1u);
    let quad = index % params.input_stride;
    let starts = runs_of(quad / QUADS);
    var input = inputs[index - quad + select(starts.x, starts.y, quad % QUADS >= RUN) + quad % RUN];
#ifdef ROTATED
    input = rotate(input, thread);
#endif
    if wanted < quads {
        ordered[index] = Ordered(input);
    }
}

// Runs before a product with a rotated format. Rotating the inputs once spares rotating every block back.

#include "unit.wgsl"
#include "rotation.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
#ifdef INT8
@group(0) @binding(5) var<storage, read_write> rounded_codes: array<vec4u>;
@group(0) @binding(6) var<storage, read_write> rounded_steps: array<StepAndSum>;
#else
@group(0) @binding(7) var<storage, read_write> transposed: array<vec4f>;
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = params.tokens * params.input_stride;
    let index = group_index(group) * THREADS + thread;
    let rotated = rotate(inputs[min(index, quads - 1u)], thread);
#ifdef INT8
    exchange[thread] = rotated;
    workgroupBarrier();
    if index < quads && thread % 4u == 0u {
        let run = round_run(rotated, exchange[thread + 1u], exchange[thread + 2u], exchange[thread + 3u]);
        rounded_codes[index / 4u] = arrange_inputs(run.codes);
        rounded_steps[index / 4u] = run.totals;
    }
#else
    // In the order of transpose_inputs.wgsl.
    let quad = index % params.input_stride;
    if index < quads {
        transposed[index - quad + quad % QUADS * params.units + quad / QUADS] = rotated;
    }
#endif
}

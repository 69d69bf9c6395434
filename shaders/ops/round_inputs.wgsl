// Runs before a product with int8 activations. A thread rounds one run of 16.

#include "params.wgsl"
#include "rounding.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> rounded_codes: array<vec4u>;
@group(0) @binding(6) var<storage, read_write> rounded_steps: array<StepAndSum>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let run = group_index(group) * THREADS + thread;
    let quad = 4u * run;
    if quad < params.tokens * params.input_stride {
        let rounded = round_run(inputs[quad], inputs[quad + 1u], inputs[quad + 2u], inputs[quad + 3u]);
        rounded_codes[run] = rounded.codes;
        rounded_steps[run] = rounded.totals;
    }
}

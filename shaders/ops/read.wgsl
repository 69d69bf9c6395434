// Reads `params.units` times 16 bytes and does nothing with them: the ceiling for every other kernel.

#include "params.wgsl"

@group(0) @binding(2) var<storage, read> wide_words: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> output: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = group_index(group) * THREADS * ROWS + thread;
    var mixed = vec4u();
    #unroll
    for (var r = 0u; r < ROWS; r++) {
        mixed ^= wide_words[min(first + r * THREADS, params.units - 1u)];
    }
    // Next to never true, but the compiler cannot know, so it has to keep the reads.
    if all(mixed == vec4u(0x9e3779b9u, 0x7f4a7c15u, 0x85ebca6bu, 0xc2b2ae35u)) {
        output[0] = first;
    }
}

// How wide a subgroup is in a shader that uses the matrix cores. A pipeline cannot ask for a width.

#include "cores.wgsl"

@group(0) @binding(4) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(128)
fn main(@builtin(subgroup_size) width: u32, @builtin(local_invocation_index) thread: u32) {
    var sums: Sums;
    coopStore(sums, &output[SIDE * SIDE], SIDE);
    if thread == 0u {
        output[0] = f32(width);
    }
}

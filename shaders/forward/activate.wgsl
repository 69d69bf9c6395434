// Replaces each value with `function(gate) * value` or, with no gates, `function(value)`. A flag names the function.

#include "activation.wgsl"
#include "grid.wgsl"

struct Params {
    count: u32,
    // For SOFT_CAP.
    cap: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gates: array<f32>;
@group(0) @binding(2) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
#ifdef GATES
    values[index] = gated(values[index]).x * activation(gates[index], params.cap).x;
#else
    values[index] = gated(1.0).x * activation(values[index], params.cap).x;
#endif
}

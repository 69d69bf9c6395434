// From the gradients by the results of activate.wgsl to those by its values and gates, which they replace.

#include "activation.wgsl"
#include "grid.wgsl"

struct Params {
    count: u32,
    cap: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gradients: array<f32>;
@group(0) @binding(2) var<storage, read_write> gates: array<f32>;
@group(0) @binding(3) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
#ifdef GATES
    let up = gated(values[index]);
    let gate = activation(gates[index], params.cap);
    values[index] = gradients[index] * up.y * gate.x;
    gates[index] = gradients[index] * up.x * gate.y;
#else
    values[index] = gradients[index] * gated(1.0).x * activation(values[index], params.cap).y;
#endif
}

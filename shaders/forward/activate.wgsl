// Replaces each value with `function(gate) * value` or, with no gates, `function(value)`. A flag names the function.

#include "grid.wgsl"

struct Params {
    count: u32,
    // For SOFT_CAP.
    cap: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gates: array<f32>;
@group(0) @binding(2) var<storage, read_write> values: array<f32>;

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(clamp(-x, -40.0, 30.0)));
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
#ifdef GATES
    var up = values[index];
    var x = gates[index];
#else
    var up = 1.0;
    var x = values[index];
#endif
#ifdef SIGMOID
    x = sigmoid(x);
#endif
#ifdef SILU
    x *= sigmoid(x);
#endif
#ifdef GELU
    x *= sigmoid(1.595769 * (x + 0.044715 * x * x * x));
#endif
#ifdef SOFT_CAP
    x = params.cap * (2.0 * sigmoid(2.0 * x / params.cap) - 1.0);
#endif
#ifdef CLAMPED_SWIGLU
    up = clamp(up, -7.0, 7.0) + 1.0;
    x = min(x, 7.0) * sigmoid(1.702 * min(x, 7.0));
#endif
    values[index] = up * x;
}

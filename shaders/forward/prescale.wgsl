// Runs before matmul, with a workgroup for each token. It divides the token by the power of two that brings its largest
// value to about 1024. A massive activation then fits f16, even after a rotation, and tiny values keep their precision.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    width: u32,
    // Of the outputs, which end in zeros.
    padded_width: u32,
    tokens: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;
@group(0) @binding(3) var<storage, read_write> divisors: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let token = group_of(at);
    if token >= params.tokens { return; }
    let start = token * params.width;
    var peak = 1e-20;
    for (var i = at.thread; i < params.width; i += THREADS) {
        peak = max(peak, abs(inputs[start + i]));
    }
    let divisor = bitcast<f32>(bitcast<u32>(workgroup_max(peak, at.thread)) & 0x7f800000u) / 1024.0;
    if at.thread == 0u {
        divisors[token] = divisor;
    }
    for (var i = at.thread; i < params.padded_width; i += THREADS) {
        let value = inputs[start + min(i, params.width - 1u)] / divisor;
        outputs[token * params.padded_width + i] = select(0.0, value, i < params.width);
    }
}

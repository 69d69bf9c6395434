// RMS norm or, with SUBTRACTS_MEAN, layer norm. A workgroup takes one run of values.
//
// With IS_ADJOINT, `outputs` has the gradients by the results, and is left with those by the inputs.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    width: u32,
    runs: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read> gains: array<f32>;
@group(0) @binding(3) var<storage, read> biases: array<f32>;
@group(0) @binding(4) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    if group_of(at) >= params.runs { return; }
    let start = group_of(at) * params.width;
    var mean = 0.0;
#ifdef SUBTRACTS_MEAN
    for (var i = at.thread; i < params.width; i += THREADS) {
        mean += inputs[start + i];
    }
    mean = workgroup_sum(mean, at.thread) / f32(params.width);
#endif
    var squares = 0.0;
    for (var i = at.thread; i < params.width; i += THREADS) {
        squares += (inputs[start + i] - mean) * (inputs[start + i] - mean);
    }
    let factor = inverseSqrt(workgroup_sum(squares, at.thread) / f32(params.width) + params.epsilon);
#ifdef IS_ADJOINT
    var along = 0.0;
    var shift = 0.0;
    for (var i = at.thread; i < params.width; i += THREADS) {
        along += outputs[start + i] * gains[i] * (inputs[start + i] - mean) * factor;
        shift += outputs[start + i] * gains[i];
    }
    along = workgroup_sum(along, at.thread) / f32(params.width);
#ifdef SUBTRACTS_MEAN
    shift = workgroup_sum(shift, at.thread) / f32(params.width);
#else
    shift = 0.0;
#endif
    for (var i = at.thread; i < params.width; i += THREADS) {
        outputs[start + i] = factor * (outputs[start + i] * gains[i] - shift - along * (inputs[start + i] - mean) * factor);
    }
#else
    for (var i = at.thread; i < params.width; i += THREADS) {
        var value = (inputs[start + i] - mean) * factor * gains[i];
#ifdef BIASES
        value += biases[i];
#endif
        outputs[start + i] = value;
    }
#endif
}

// Runs before matmul, with a workgroup for each token. It puts the inputs in the order in which units hold their weights,
// rotated if those are.
//
// With SCALED it first divides them by the power of two that brings the largest to about 1024. A massive activation then
// fits an f16, even after a rotation, and tiny ones keep their precision.

#include "unit.wgsl"
#include "ordered.wgsl"
#include "reduce.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> divisors: array<f32>;
#ifdef HALVES
@group(0) @binding(7) var<storage, read_write> ordered: array<vec2u>;
#else
@group(0) @binding(7) var<storage, read_write> ordered: array<vec4f>;
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let token = group.z;
    let start = token * params.input_stride;
    var factor = 1.0;
#ifdef SCALED
    var peaks = vec4f(1e-20);
    for (var first = thread; first < params.input_stride; first += 4u * THREADS) {
        #unroll
        for (var i = 0u; i < 4u; i++) {
            peaks = max(peaks, abs(inputs[start + min(first + i * THREADS, params.input_stride - 1u)]));
        }
    }
    let peak = workgroup_max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), thread);
    let divisor = bitcast<f32>(bitcast<u32>(peak) & 0x7f800000u) / 1024.0;
    factor = 1.0 / divisor;
    if thread == 0u {
        divisors[token] = divisor;
    }
#endif
    for (var first = 0u; first < params.input_stride; first += THREADS) {
        let quad = min(first + thread, params.input_stride - 1u);
        let starts = runs_of(quad / QUADS);
        var input = factor * inputs[start + select(starts.x, starts.y, quad % QUADS >= RUN) + quad % RUN];
#ifdef ROTATED
        input = rotate(input, thread);
#endif
        if quad == first + thread {
#ifdef HALVES
            ordered[2u * piece_at(token, quad / 2u) + quad % 2u] = vec2u(pack2x16float(input.xy), pack2x16float(input.zw));
#else
            ordered[piece_at(token, quad)] = input;
#endif
        }
    }
}

// `stream = (stream + scale * updates) * stream_scale`, and then with GAINS its RMS norm. A workgroup takes a token.
//
// A token has COUNT updates, which are summed, each times its weight if there are WEIGHTS.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    quads: u32,
    tokens: u32,
    scale: f32,
    stream_scale: f32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> updates: array<vec4f>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read> gains: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> stream: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> normed: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let token = group_of(at);
    if token >= params.tokens { return; }
    // All loads come before any store, so that they overlap. With one token, their latency is all of this kernel's time.
    var values: array<vec4f, QUADS_EACH>;
    var own_gains: array<vec4f, QUADS_EACH>;
    #unroll
    for (var i = 0u; i < QUADS_EACH; i++) {
        let quad = i * THREADS + at.thread;
        if quad < params.quads {
            var sum = vec4f();
#ifdef UPDATES
            #unroll
            for (var k = 0u; k < COUNT; k++) {
                var update = updates[(token * COUNT + k) * params.quads + quad];
#ifdef WEIGHTS
                update *= weights[token * COUNT + k];
#endif
                sum += update;
            }
#endif
            values[i] = (stream[token * params.quads + quad] + params.scale * sum) * params.stream_scale;
#ifdef GAINS
            own_gains[i] = gains[quad];
#endif
        }
    }
#ifdef GAINS
    var squares = 0.0;
    #unroll
    for (var i = 0u; i < QUADS_EACH; i++) {
        squares += dot(values[i], values[i]);
    }
    let factor = inverseSqrt(workgroup_sum(squares, at.thread) / f32(4u * params.quads) + params.epsilon);
#endif
    #unroll
    for (var i = 0u; i < QUADS_EACH; i++) {
        let quad = i * THREADS + at.thread;
        if quad < params.quads {
            stream[token * params.quads + quad] = values[i];
#ifdef GAINS
            normed[token * params.quads + quad] = values[i] * factor * own_gains[i];
#endif
        }
    }
}

// Chooses a sequence's next token: the first of the likeliest or, for a share from 0 to 1, a draw at temperature 1. A workgroup
// takes a sequence.
//
// A token is always one of the vocabulary, since the next step looks it up unchecked. A logit that is not finite sets the word
// after the tokens.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    sequences: u32,
    // The logits of a sequence, and how many of them are of tokens that may be chosen.
    stride: u32,
    vocabulary: u32,
    fault_at: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> logits: array<f32>;
// Negative for the likeliest.
@group(0) @binding(2) var<storage, read> shares: array<f32>;
@group(0) @binding(3) var<storage, read_write> tokens: array<atomic<u32>>;

const LOWEST = -3e38;

var<workgroup> totals: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let sequence = group_of(at);
    if sequence >= params.sequences { return; }
    let start = sequence * params.stride;
    var own_top = LOWEST;
    var own_token = 0u;
    var exponents = 0u;
    // LOADS loads of each thread overlap.
    for (var first = at.thread; first < params.vocabulary; first += LOADS * THREADS) {
        var loaded: array<f32, LOADS>;
        #unroll
        for (var i = 0u; i < LOADS; i++) {
            loaded[i] = logits[start + min(first + i * THREADS, params.vocabulary - 1u)];
        }
        #unroll
        for (var i = 0u; i < LOADS; i++) {
            own_token = select(own_token, min(first + i * THREADS, params.vocabulary - 1u), loaded[i] > own_top);
            own_top = max(own_top, loaded[i]);
            exponents = max(exponents, bitcast<u32>(loaded[i]) & 0x7f800000u);
        }
    }
    if exponents == 0x7f800000u {
        atomicOr(&tokens[params.fault_at], 1u);
    }
    let top = workgroup_max(own_top, at.thread);
    var token = u32(-workgroup_max(select(LOWEST, -f32(own_token), own_top == top), at.thread));

    if shares[sequence] >= 0.0 {
        let each = (params.vocabulary + THREADS - 1u) / THREADS;
        var total = 0.0;
        for (var i = at.thread * each; i < min((at.thread + 1u) * each, params.vocabulary); i++) {
            total += exp(logits[start + i] - top);
        }
        totals[at.thread] = total;
        var left = shares[sequence] * workgroup_sum(total, at.thread);
        var run = 0u;
        for (; run < THREADS - 1u && left >= totals[run]; run++) {
            left -= totals[run];
        }
        for (var i = run * each; i < min((run + 1u) * each, params.vocabulary) && left >= 0.0; i++) {
            left -= exp(logits[start + i] - top);
            token = select(token, i, left < 0.0);
        }
    }
    if at.thread == 0u {
        atomicStore(&tokens[sequence], min(token, params.vocabulary - 1u));
    }
}

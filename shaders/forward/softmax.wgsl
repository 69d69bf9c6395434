// Replaces each column with its softmax. With GRADIENTS, which are by the results, it replaces those with the ones by the scores.
//
// With IS_ATTENTION the columns are the queries of square matrices, one for each head of each chunk. A query then sees the last
// `window` keys up to its own and `ahead` after it, and the others get zeros.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    window: u32,
    ahead: u32,
    heads: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
// For each head, one more logit in the sum.
@group(0) @binding(1) var<storage, read> sinks: array<f32>;
@group(0) @binding(2) var<storage, read_write> values: array<f32>;
@group(0) @binding(3) var<storage, read_write> gradients: array<f32>;

fn weight(score: f32, top: f32) -> f32 {
    return exp(max(score - top, -80.0));
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let column = group_of(at);
    if column >= params.columns { return; }
    let start = column * params.rows;
#ifdef IS_ATTENTION
    let seen = column % params.rows + 1u;
#else
    let seen = params.rows;
#endif
    let first = start + seen - min(seen, params.window);
    let end = start + min(seen + params.ahead, params.rows);

#ifdef SINKS
    let sink = sinks[column / params.rows % params.heads];
    var top = sink;
#else
    var top = -3e38;
#endif
    for (var i = first + at.thread; i < end; i += THREADS) {
        top = max(top, values[i]);
    }
    top = workgroup_max(top, at.thread);
    var total = 0.0;
    var mean = 0.0;
    for (var i = first + at.thread; i < end; i += THREADS) {
        total += weight(values[i], top);
#ifdef GRADIENTS
        mean += weight(values[i], top) * gradients[i];
#endif
    }
    total = workgroup_sum(total, at.thread);
#ifdef SINKS
    total += weight(sink, top);
#endif
#ifdef GRADIENTS
    mean = workgroup_sum(mean, at.thread) / total;
#endif

    // Each thread writes only what it has read itself, so this needs no barrier.
    for (var i = start + (first - start + at.thread) % THREADS; i < start + params.rows; i += THREADS) {
        var share = 0.0;
        var gradient = 0.0;
        if i >= first && i < end {
            share = weight(values[i], top) / total;
#ifdef GRADIENTS
            gradient = share * (gradients[i] - mean);
#endif
        }
        values[i] = share;
#ifdef GRADIENTS
        gradients[i] = gradient;
#endif
    }
}

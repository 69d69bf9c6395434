// Attention in f32. A workgroup takes one head for four neighbouring queries of a chunk, which share its keys.

#include "grid.wgsl"

struct Params {
    heads: u32,
    key_heads: u32,
    chunks: u32,
    chunk_length: u32,
    // The most keys that a query sees up to its own, and after it.
    window: u32,
    ahead: u32,
    // Those before a chunk's first query.
    earlier_keys: u32,
    // In tokens: between two chunks' keys, and between two keys of a chunk.
    chunk_step: u32,
    key_step: u32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> queries: array<f32>;
@group(0) @binding(2) var<storage, read> keys: array<f32>;
@group(0) @binding(3) var<storage, read> values: array<f32>;
// For each head, one more logit in the softmax's sum.
@group(0) @binding(4) var<storage, read> sinks: array<f32>;
@group(0) @binding(5) var<storage, read_write> outputs: array<f32>;

const OWN = (VALUE_WIDTH + THREADS - 1u) / THREADS;
const UNSEEN = -3e38;

// Each has a lane for each query.
var<workgroup> own_queries: array<vec4f, WIDTH>;
var<workgroup> scores: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let blocks = (params.chunk_length + 3u) / 4u;
    let head = group_of(at) % params.heads;
    let chunk = group_of(at) / params.heads / blocks;
    if chunk >= params.chunks { return; }
    let places = min(group_of(at) / params.heads % blocks * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(params.chunk_length - 1u));
    let lines = (chunk * params.chunk_length + places) * params.heads + head;
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        let source = lines * WIDTH + i;
        own_queries[i] = params.scale * vec4f(queries[source.x], queries[source.y], queries[source.z], queries[source.w]);
    }
    let up_to_own = params.earlier_keys + places + 1u;
    let starts = up_to_own - min(up_to_own, vec4u(params.window));
    let ends = min(up_to_own + params.ahead, vec4u(params.earlier_keys + params.chunk_length));
    let first_line = chunk * params.chunk_step * params.key_heads + head / (params.heads / params.key_heads);
    let line_step = params.key_step * params.key_heads;

#ifdef SINKS
    var top = vec4f(sinks[head]);
    var total = vec4f(1.0);
#else
    var top = vec4f(-1e30);
    var total = vec4f();
#endif
    var sums: array<vec4f, OWN>;
    for (var start = starts.x; start < ends.w; start += THREADS) {
        let count = min(THREADS, ends.w - start);
        let key = start + at.thread;
        let key_start = (first_line + min(key, ends.w - 1u) * line_step) * WIDTH;
        workgroupBarrier();
        var score = vec4f();
        for (var i = 0u; i < WIDTH; i++) {
            score += own_queries[i] * keys[key_start + i];
        }
        score = select(vec4f(UNSEEN), score, (vec4u(key) >= starts) & (vec4u(key) < ends));
        scores[at.thread] = score;
        workgroupBarrier();
        let earlier_top = top;
        for (var k = 0u; k < count; k++) {
            top = max(top, scores[k]);
        }
        workgroupBarrier();
        scores[at.thread] = exp(max(score - top, vec4f(-80.0)));
        workgroupBarrier();

        let kept = exp(max(earlier_top - top, vec4f(-80.0)));
        total *= kept;
        for (var i = 0u; i < OWN; i++) {
            sums[i] *= kept;
        }
        for (var k = 0u; k < count; k++) {
            let value_start = (first_line + (start + k) * line_step) * VALUE_WIDTH;
            total += scores[k];
            for (var i = 0u; i < OWN; i++) {
                sums[i] += scores[k] * values[value_start + min(i * THREADS + at.thread, VALUE_WIDTH - 1u)];
            }
        }
    }
    for (var i = 0u; i < OWN && i * THREADS + at.thread < VALUE_WIDTH; i++) {
        for (var q = 0u; q < 4u; q++) {
            outputs[lines[q] * VALUE_WIDTH + i * THREADS + at.thread] = sums[i][q] / total[q];
        }
    }
}

// Runs after attention: a workgroup joins one query head's chunks, and rotates the sum back once if the values are rotated.

#include "unit.wgsl"
#include "chunks.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

@group(0) @binding(4) var<storage, read_write> output: array<vec4f>;
#ifdef SINKS
@group(0) @binding(10) var<storage, read> sinks: array<f32>;
#endif

const CHUNKS_AT_ONCE = THREADS / HEAD_QUADS;
// The threads after these only repeat the work of others.
const BUSY_THREADS = CHUNKS_AT_ONCE * HEAD_QUADS;

var<workgroup> tops: array<f32, THREADS>;
var<workgroup> totals: array<f32, THREADS>;
var<workgroup> sums: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let line = group.z;
    let chunks = params.chunks;
    let quad = thread % HEAD_QUADS;

    // Each thread's sums are relative to the top of its own chunks.
    var own_top = HIDDEN;
    var total = 0.0;
    var sum = vec4f();
    for (var first = thread / HEAD_QUADS; first < chunks; first += LOADS * CHUNKS_AT_ONCE) {
        // So few workgroups run that only loads which overlap keep this short.
        var summaries: array<vec2f, LOADS>;
        var quads: array<vec4f, LOADS>;
        let old_top = own_top;
        #unroll
        for (var i = 0u; i < LOADS; i++) {
            let at = partial_at(line, min(first + i * CHUNKS_AT_ONCE, chunks - 1u));
            summaries[i] = partials[at + HEAD_QUADS].xy;
            quads[i] = partials[at + quad];
            own_top = max(own_top, summaries[i].x);
        }
        total *= exp(old_top - own_top);
        sum *= exp(old_top - own_top);
        #unroll
        for (var i = 0u; i < LOADS; i++) {
            let weight = select(0.0, exp(summaries[i].x - own_top), first + i * CHUNKS_AT_ONCE < chunks);
            total += weight * summaries[i].y;
            sum += weight * quads[i];
        }
    }
    tops[thread] = own_top;
    totals[thread] = total;
    sums[thread] = sum;
    workgroupBarrier();

#ifdef SINKS
    let sink = sinks[line % params.per_token];
    var top = sink;
#else
    var top = HIDDEN;
#endif
    for (var other = quad; other < BUSY_THREADS; other += HEAD_QUADS) {
        top = max(top, tops[other]);
    }
    total = 0.0;
    sum = vec4f();
    for (var other = quad; other < BUSY_THREADS; other += HEAD_QUADS) {
        let weight = exp(tops[other] - top);
        total += weight * totals[other];
        sum += weight * sums[other];
    }
#ifdef SINKS
    total += exp(sink - top);
#endif
    // A token that sees no key gives zeros. Any other has a weight of 1 or more.
    var result = sum / max(total, 0.5);
#ifdef ROTATED
    result = rotate_back(result, thread);
#endif
    if thread < HEAD_QUADS {
        output[line * HEAD_QUADS + quad] = result;
    }
}

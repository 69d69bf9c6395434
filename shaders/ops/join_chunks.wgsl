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

#ifdef SINKS
    let sink = sinks[line % params.per_token];
    var top = sink;
#else
    var top = HIDDEN;
#endif
    for (var chunk = thread; chunk < chunks; chunk += THREADS) {
        top = max(top, partials[partial_at(line, chunk) + HEAD_QUADS].x);
    }
    tops[thread] = top;
    workgroupBarrier();
    for (var distance = THREADS / 2u; distance > 0u; distance /= 2u) {
        if thread < distance {
            tops[thread] = max(tops[thread], tops[thread + distance]);
        }
        workgroupBarrier();
    }
    top = tops[0];

    var total = 0.0;
    var sum = vec4f();
    for (var first = thread / HEAD_QUADS; first < chunks; first += LOADS * CHUNKS_AT_ONCE) {
        // So few workgroups run that only loads which overlap keep this short.
        #unroll
        for (var i = 0u; i < LOADS; i++) {
            let chunk = first + i * CHUNKS_AT_ONCE;
            let at = partial_at(line, min(chunk, chunks - 1u));
            let summary = partials[at + HEAD_QUADS];
            let weight = select(0.0, exp(summary.x - top), chunk < chunks);
            total += weight * summary.y;
            sum += weight * partials[at + quad];
        }
    }
    totals[thread] = total;
    sums[thread] = sum;
    workgroupBarrier();

    total = 0.0;
    sum = vec4f();
    for (var other = quad; other < BUSY_THREADS; other += HEAD_QUADS) {
        total += totals[other];
        sum += sums[other];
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

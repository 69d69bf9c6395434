// Attention over one chunk of a cache, for TOKENS query heads that share a key head.
//
// LANES threads share a key or value, a unit each. They go through the keys with the queries in registers, and then
// through the values with the sums there. A module has one decoder, so if KEYS and VALUES differ in format or size, each
// half is a dispatch of its own. Where LANES does not divide THREADS, the threads left over repeat the last key's work.

#ifdef ROTATED
#define STAGED_INPUTS
#endif
#include "head_sums.wgsl"
#include "scoring.wgsl"

const KEYS_AT_ONCE = THREADS / LANES;
const BATCH_KEYS = KEYS_AT_ONCE * ROWS;

// A lane of each vector for each query head: the scores, and then their weights.
const SLOTS = (CHUNK + BATCH_KEYS - 1u) / BATCH_KEYS * BATCH_KEYS;
const QUERY_QUADS = LANES * QUADS;
#ifdef ROTATED
var<workgroup> scores: array<vec4f, max(SLOTS, max(THREADS * QUADS, TOKENS * QUERY_QUADS))>;
#else
var<workgroup> scores: array<vec4f, max(SLOTS, THREADS * QUADS)>;
#endif
var<workgroup> shares: array<vec4f, THREADS * ROWS>;
@group(0) @binding(6) var<storage, read_write> handed_over: array<vec4f>;

// This thread's among the KEYS_AT_ONCE.
fn own_key(thread: u32) -> u32 {
    return min(thread / LANES, KEYS_AT_ONCE - 1u);
}

// Each batch is loaded while the one before it is used.
fn load_batch(rows: u32, first: u32, count: u32, thread: u32) -> array<Unit, ROWS> {
    var units: array<Unit, ROWS>;
    #unroll
    for (var r = 0u; r < ROWS; r++) {
        let key = min(first + r * KEYS_AT_ONCE + own_key(thread), count - 1u);
        units[r] = load_unit(rows + key * params.row_stride, thread % LANES);
    }
    return units;
}

#ifdef ROTATED
#include "rotation.wgsl"

// Every workgroup rotates its queries, which takes less than a dispatch before would. They lie where the scores will.
fn stage_queries(line: u32, thread: u32) {
    for (var first = 0u; first < TOKENS * QUERY_QUADS; first += THREADS) {
        let i = min(first + thread, TOKENS * QUERY_QUADS - 1u);
        let rotated = rotate(inputs[(line + i / QUERY_QUADS) * params.input_stride + i % QUERY_QUADS], thread);
        if i == first + thread {
            scores[i] = rotated / SUM_UNIT;
        }
    }
    workgroupBarrier();
}

fn staged_input(line: u32, u: u32, quad: u32) -> vec4f {
    return scores[line % TOKENS * QUERY_QUADS + u * QUADS + quad];
}
#endif

fn score(keys: u32, count: u32, line: u32, thread: u32) {
    var next = load_batch(keys, 0u, count, thread);
#ifdef ROTATED
    stage_queries(line, thread);
#endif
    var queries: array<Query, TOKENS>;
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        queries[h] = load_query(line + h, thread % LANES);
    }
    for (var first = 0u; first < count; first += BATCH_KEYS) {
        let units = next;
        next = load_batch(keys, first + BATCH_KEYS, count, thread);
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            shares[r * THREADS + thread] = products(units[r], queries);
        }
        workgroupBarrier();
        for (var key = thread; key < BATCH_KEYS; key += THREADS) {
            let start = key * LANES + key / KEYS_AT_ONCE * (THREADS % LANES);
            var sum = vec4f();
            #unroll
            for (var l = 0u; l < LANES; l++) {
                // Each thread starts at another lane, which spreads the reads over the banks.
                sum += shares[start + (l + key / 2u) % LANES];
            }
            scores[first + key] = sum;
        }
        workgroupBarrier();
    }
}

// The sum or the greatest of all threads' values: first of every eighth thread's, and then of those eight.
fn combined(value: vec4f, thread: u32, is_sum: bool) -> vec4f {
    shares[thread] = value;
    workgroupBarrier();
    if thread < 8u {
        var part = value;
        for (var i = 8u; i < THREADS; i += 8u) {
            part = select(max(part, shares[thread + i]), part + shares[thread + i], is_sum);
        }
        shares[thread] = part;
    }
    workgroupBarrier();
    var all = shares[0];
    for (var i = 1u; i < 8u; i++) {
        all = select(max(all, shares[i]), all + shares[i], is_sum);
    }
    workgroupBarrier();
    return all;
}

// Turns the scores into weights, with zeros after the last, and notes their top and their sum.
fn soften(first: u32, count: u32, line: u32, chunk: u32, thread: u32) {
    var top = vec4f(HIDDEN);
    for (var key = thread; key < count; key += THREADS) {
        let score = adjusted(scores[key], line / params.per_token, vec4u(first + key));
        scores[key] = score;
        top = max(top, score);
    }
    top = combined(top, thread, false);

    var total = vec4f();
    for (var key = thread; key < SLOTS; key += THREADS) {
        var weights = vec4f();
        // Where every key is hidden, each would otherwise be the top.
        if key < count && top.x > HIDDEN {
            weights = exp(scores[key] - top);
        }
        scores[key] = weights;
        total += weights;
    }
    total = combined(total, thread, true);
    if thread == 0u {
        #unroll
        for (var h = 0u; h < TOKENS; h++) {
            partials[partial_at(line + h, chunk) + HEAD_QUADS] = vec4f(top[h], total[h], 0.0, 0.0);
        }
    }
}

fn sum_values(values: u32, count: u32, line: u32, chunk: u32, thread: u32) {
    var sums: array<array<vec4<Sum>, QUADS>, TOKENS>;
    var next = load_batch(values, 0u, count, thread);
    for (var first = 0u; first < count; first += BATCH_KEYS) {
        let units = next;
        next = load_batch(values, first + BATCH_KEYS, count, thread);
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            // No format for caches has a minimum, or two scales in a unit.
            let weights = vec4<Sum>(scores[first + r * KEYS_AT_ONCE + own_key(thread)] * (units[r].scale.x / SUM_UNIT));
            #unroll
            for (var k = 0u; k < QUADS; k++) {
                let quad = sum_levels(units[r], k);
                #unroll
                for (var h = 0u; h < TOKENS; h++) {
                    sums[h][k] = fma(quad, vec4(weights[h]), sums[h][k]);
                }
            }
        }
    }

    // Workgroup memory limits how many workgroups run at once, so the sums go through the scores', a head at a time.
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        workgroupBarrier();
        #unroll
        for (var k = 0u; k < QUADS; k++) {
            scores[k * THREADS + thread] = vec4f(sums[h][k]) * SUM_UNIT;
        }
        workgroupBarrier();
        for (var i = thread; i < HEAD_QUADS; i += THREADS) {
            let lane = i % LANES;
            var sum = vec4f();
            for (var key = 0u; key < KEYS_AT_ONCE; key++) {
                sum += scores[i / LANES * THREADS + (key + i / LANES) % KEYS_AT_ONCE * LANES + lane];
            }
            partials[partial_at(line + h, chunk) + lane * QUADS + i / LANES] = sum;
        }
    }
}

fn leave_empty(line: u32, chunk: u32, thread: u32) {
    for (var i = thread; i < TOKENS * LINE_QUADS && chunk < params.chunks; i += THREADS) {
        let quad = i % LINE_QUADS;
        partials[partial_at(line + i / LINE_QUADS, chunk) + quad] = vec4f(select(0.0, HIDDEN, quad == HEAD_QUADS), vec3f());
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_format(thread);
    let line = group.z * TOKENS;
    let chunk = group_index(group);
    let seen = seen_keys(line / params.per_token);
    let first = seen.x + chunk * CHUNK;
    if first >= seen.y {
#ifdef VALUES
        leave_empty(line, chunk, thread);
#endif
        return;
    }
    let count = min(seen.y - first, CHUNK);
    let head = line % params.per_token / params.heads_per_key;
    let keys = params.offset + head * params.matrix_stride + first * params.row_stride;
    let handed_at = (group.z * params.chunks + chunk) * CHUNK;

#ifdef KEYS
    score(keys, count, line, thread);
#else
    for (var key = thread; key < count; key += THREADS) {
        scores[key] = handed_over[handed_at + key];
    }
#endif
#ifdef VALUES
    soften(first, count, line, chunk, thread);
    sum_values(keys + params.values_offset, count, line, chunk, thread);
#else
    for (var key = thread; key < count; key += THREADS) {
        handed_over[handed_at + key] = scores[key];
    }
#endif
}

// Attention over one chunk of a cache, for TOKENS query heads that share a key head.
//
// LANES threads share a key or value, a unit each. They go through the keys with the queries in registers, and then
// through the values with the sums there. A module has one decoder, so if KEYS and VALUES differ in format, each half is
// a dispatch of its own.

#include "product.wgsl"
#include "chunks.wgsl"

const KEYS_AT_ONCE = THREADS / LANES;
const BATCH_KEYS = KEYS_AT_ONCE * ROWS;
const SCALE = inverseSqrt(f32(4u * HEAD_QUADS));
const MASKED = -3e38;

// A lane of each vector for each query head: the scores, and then their weights.
var<workgroup> scores: array<vec4f, max(CHUNK, THREADS * QUADS)>;
var<workgroup> shares: array<vec4f, THREADS * ROWS>;
@group(0) @binding(6) var<storage, read_write> handed_over: array<vec4f>;

// Each batch is loaded while the one before it is used.
fn load_batch(rows: u32, first: u32, count: u32, thread: u32) -> array<Unit, ROWS> {
    var units: array<Unit, ROWS>;
    #unroll
    for (var r = 0u; r < ROWS; r++) {
        let key = min(first + r * KEYS_AT_ONCE + thread / LANES, count - 1u);
        units[r] = load_unit(rows + key * params.row_stride, thread % LANES);
    }
    return units;
}

fn score(keys: u32, count: u32, line: u32, thread: u32) {
    var queries: array<Input, TOKENS>;
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        queries[h] = load_input(line + h, thread % LANES);
        // Scaled here, they stay in registers. Left as they were loaded, they are loaded again for every batch.
        queries[h].sums *= SCALE;
        #unroll
        for (var k = 0u; k < QUADS; k++) {
            queries[h].quads[k] *= SCALE;
        }
    }
    var next = load_batch(keys, 0u, count, thread);
    for (var first = 0u; first < count; first += BATCH_KEYS) {
        let units = next;
        next = load_batch(keys, first + BATCH_KEYS, count, thread);
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            var products = vec4f();
            #unroll
            for (var h = 0u; h < TOKENS; h++) {
                products[h] = add_product(0.0, units[r], queries[h]);
            }
            shares[r * THREADS + thread] = products;
        }
        workgroupBarrier();
        for (var key = thread; key < BATCH_KEYS; key += THREADS) {
            var sum = vec4f();
            #unroll
            for (var l = 0u; l < LANES; l++) {
                // Each thread starts at another lane, which spreads the reads over the banks.
                sum += shares[key * LANES + (l + key / 2u) % LANES];
            }
            scores[first + key] = sum;
        }
        workgroupBarrier();
    }
}

// Turns the scores into weights, with zeros after the last, and notes their top and their sum.
fn soften(count: u32, line: u32, chunk: u32, thread: u32) {
    var top = vec4f(MASKED);
    for (var key = thread; key < count; key += THREADS) {
        top = max(top, scores[key]);
    }
    shares[thread] = top;
    workgroupBarrier();
    for (var i = 0u; i < THREADS; i++) {
        top = max(top, shares[i]);
    }
    workgroupBarrier();

    var total = vec4f();
    for (var key = thread; key < CHUNK; key += THREADS) {
        let weights = select(vec4f(), exp(scores[key] - top), key < count);
        scores[key] = weights;
        total += weights;
    }
    shares[thread] = total;
    workgroupBarrier();
    if thread < TOKENS {
        var sum = 0.0;
        for (var i = 0u; i < THREADS; i++) {
            sum += shares[i][thread];
        }
        partials[partial_at(line + thread, chunk) + HEAD_QUADS] = vec4f(top[thread], sum, 0.0, 0.0);
    }
    workgroupBarrier();
}

fn sum_values(values: u32, count: u32, line: u32, chunk: u32, thread: u32) {
    var sums: array<array<vec4f, QUADS>, TOKENS>;
    var next = load_batch(values, 0u, count, thread);
    for (var first = 0u; first < count; first += BATCH_KEYS) {
        let units = next;
        next = load_batch(values, first + BATCH_KEYS, count, thread);
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            // No format for caches has a minimum, or two scales in a unit.
            let weights = scores[first + r * KEYS_AT_ONCE + thread / LANES] * units[r].scale.x;
            #unroll
            for (var k = 0u; k < QUADS; k++) {
                let quad = levels(units[r], k);
                #unroll
                for (var h = 0u; h < TOKENS; h++) {
                    sums[h][k] = fma(quad, vec4f(weights[h]), sums[h][k]);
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
            scores[k * THREADS + thread] = sums[h][k];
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

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_format(thread);
    let line = group.z * TOKENS;
    let chunk = group_index(group);
    let seen = indices[line / params.per_token];
    if chunk * CHUNK >= seen {
        return;
    }
    let count = min(seen - chunk * CHUNK, CHUNK);
    let head = line % params.per_token / params.heads_per_key;
    let keys = params.offset + head * params.matrix_stride + chunk * CHUNK * params.row_stride;
    let handed_at = (group.z * chunk_count(params.rows) + chunk) * CHUNK;

#ifdef KEYS
    score(keys, count, line, thread);
#else
    for (var key = thread; key < count; key += THREADS) {
        scores[key] = handed_over[handed_at + key];
    }
#endif
#ifdef VALUES
    soften(count, line, chunk, thread);
    sum_values(keys + params.values_offset, count, line, chunk, thread);
#else
    for (var key = thread; key < count; key += THREADS) {
        handed_over[handed_at + key] = scores[key];
    }
#endif
}

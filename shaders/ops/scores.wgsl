// output[head][key] = dot(key of that head's key head, query[head])
//
// LANES threads share a key, a unit each. A thread keeps its part of TOKENS queries, which share a key
// head, in registers while it goes through BATCHES batches of ROWS keys.

#include "product.wgsl"

@group(0) @binding(4) var<storage, read_write> output: array<f32>;

const KEYS_AT_ONCE = THREADS / LANES;
const BATCH_KEYS = KEYS_AT_ONCE * ROWS;

var<workgroup> shares: array<array<array<f32, LANES>, BATCH_KEYS>, TOKENS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_format(thread);
    let first_head = group.z * TOKENS;
    let keys = params.offset + first_head / params.heads_per_key * params.matrix_stride;
    let lane = thread % LANES;

    var queries: array<Input, TOKENS>;
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        queries[h] = load_input(first_head + h, lane);
    }

    for (var batch = 0u; batch < BATCHES; batch++) {
        let first_key = (group_index(group) * BATCHES + batch) * BATCH_KEYS;
        if first_key >= params.rows {
            break;
        }
        var units: array<Unit, ROWS>;
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            let key = min(first_key + r * KEYS_AT_ONCE + thread / LANES, params.rows - 1u);
            units[r] = load_unit(keys + key * params.row_stride, lane);
        }
        #unroll
        for (var r = 0u; r < ROWS; r++) {
            #unroll
            for (var h = 0u; h < TOKENS; h++) {
                shares[h][r * KEYS_AT_ONCE + thread / LANES][lane] = add_product(0.0, units[r], queries[h]);
            }
        }
        workgroupBarrier();

        for (var result = thread; result < TOKENS * BATCH_KEYS; result += THREADS) {
            let h = result / BATCH_KEYS;
            let key = result % BATCH_KEYS;
            var score = 0.0;
            #unroll
            for (var l = 0u; l < LANES; l++) {
                score += shares[h][key][l];
            }
            if first_key + key < params.rows {
                output[(first_head + h) * params.rows + first_key + key] = score;
            }
        }
        workgroupBarrier();
    }
}

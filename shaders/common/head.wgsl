// One head of WIDTH values in a workgroup's memory, and where it lies once heads are packed.
//
// A cache's block may be wider than a head. Then TOGETHER neighbouring key heads are attended to as one wide head, and a query is
// zero outside its own key head's part of that.

#pragma once

var<workgroup> head: array<f32, WIDTH>;

// A Hadamard rotation of each `run` values, which is its own inverse. All threads must call it, and may then read any value.
fn rotate_runs(run: u32, thread: u32) {
    workgroupBarrier();
    for (var half = 1u; half < run; half *= 2u) {
        for (var pair = thread; pair < WIDTH / 2u; pair += THREADS) {
            let low = pair / half * 2u * half + pair % half;
            let values = vec2f(head[low], head[low + half]) * sqrt(0.5);
            head[low] = values.x + values.y;
            head[low + half] = values.x - values.y;
        }
        workgroupBarrier();
    }
}

// Where a query head's own part starts, among a token's wide heads.
fn packed_start(query_head: u32, heads_per_key: u32) -> u32 {
    return (query_head * TOGETHER + query_head / heads_per_key % TOGETHER) * WIDTH;
}

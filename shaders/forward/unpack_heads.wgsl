// Runs after attention: takes each head's own part of a wide head, and undoes the values' rotation. A workgroup takes one head.

#include "grid.wgsl"
#include "head.wgsl"

struct Params {
    tokens: u32,
    heads: u32,
    // With those that only fill the last wide key head.
    packed_heads: u32,
    heads_per_key: u32,
    value_run: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> packed: array<f32>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let token = group_of(at) / params.heads;
    if token >= params.tokens { return; }
    let start = token * params.packed_heads * TOGETHER * WIDTH + packed_start(group_of(at) % params.heads, params.heads_per_key);
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        head[i] = packed[start + i];
    }
    rotate_runs(params.value_run, at.thread);
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        outputs[group_of(at) * WIDTH + i] = head[i];
    }
}

// Replaces each column of probabilities `p` with `r - p * sum(r)`, where `r` is the root of `p` with random signs.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    // Of the first column.
    seed: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> values: array<f32>;

fn signed_root(probability: f32, seed: u32, row: u32) -> f32 {
    var hash = (seed * 0x9e3779b9u) ^ (row * 0x85ebca6bu);
    hash = (hash ^ (hash >> 16u)) * 0x7feb352du;
    hash = (hash ^ (hash >> 15u)) * 0x846ca68bu;
    return select(1.0, -1.0, hash >= 0x80000000u) * sqrt(probability);
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    if group_of(at) >= params.columns { return; }
    let start = group_of(at) * params.rows;
    let seed = params.seed + group_of(at);
    var sum = 0.0;
    for (var row = at.thread; row < params.rows; row += THREADS) {
        sum += signed_root(values[start + row], seed, row);
    }
    sum = workgroup_sum(sum, at.thread);
    for (var row = at.thread; row < params.rows; row += THREADS) {
        let probability = values[start + row];
        values[start + row] = signed_root(probability, seed, row) - probability * sum;
    }
}

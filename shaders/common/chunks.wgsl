// What attention leaves for join_chunks. For each token, query head and chunk of CHUNK keys there are LINE_QUADS quads:
// the values weighted by `exp(score - top)`, and then one with the chunk's top score and the sum of those weights.

#pragma once
#include "params.wgsl"

@group(0) @binding(5) var<storage, read_write> partials: array<vec4f>;
// For each token, the number of keys up to the last that it may see.
@group(0) @binding(9) var<storage, read> indices: array<u32>;

const LINE_QUADS = HEAD_QUADS + 1u;
// The score of a key that a token does not see. WGSL need not have infinities.
const HIDDEN = -3e38;

fn chunk_count(keys: u32) -> u32 {
    return (keys + CHUNK - 1u) / CHUNK;
}

// `line` is `token * heads + head`.
fn partial_at(line: u32, chunk: u32) -> u32 {
    return (line * chunk_count(params.rows) + chunk) * LINE_QUADS;
}

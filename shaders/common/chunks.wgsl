// What attention leaves for join_chunks. The keys that a query sees are cut into `params.chunks` chunks, of which some may be
// empty. For each token, query head and chunk there are LINE_QUADS quads: the values weighted by `exp(score - top)`, and then
// one with that top and the sum of those weights.

#pragma once
#include "params.wgsl"

@group(0) @binding(5) var<storage, read_write> partials: array<vec4f>;

const LINE_QUADS = HEAD_QUADS + 1u;
// The score of a key that a token does not see. WGSL need not have infinities.
const HIDDEN = -3e38;

// `line` is `token * heads + head`.
fn partial_at(line: u32, chunk: u32) -> u32 {
    return (line * params.chunks + chunk) * LINE_QUADS;
}

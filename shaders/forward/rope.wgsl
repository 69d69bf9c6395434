// Rotates pairs of each head's values.

#include "grid.wgsl"
#include "turns.wgsl"

struct Params {
    // The pairs that turn in all the heads of a token.
    rows: u32,
    columns: u32,
    head_width: u32,
    // In one head.
    pairs: u32,
    chunk_length: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
// For each position in a chunk, a sine and a cosine for each pair.
@group(0) @binding(1) var<storage, read> turns: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> heads: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let row = element_of(at) % params.rows;
    let column = element_of(at) / params.rows;
    if column >= params.columns { return; }
    let pair = row % params.pairs;
    let places = element_of(at) / params.pairs * params.head_width + rope_pair(pair, params.pairs);
    let turned = turn(vec2f(heads[places.x], heads[places.y]), turns[column % params.chunk_length * params.pairs + pair]);
    heads[places.x] = turned.x;
    heads[places.y] = turned.y;
}

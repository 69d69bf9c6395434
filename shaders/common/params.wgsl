// What changes from one dispatch to the next. `Params` in src/gpu/builtin/step.rs is its twin.

#pragma once

struct Params {
    rows: u32,
    cols: u32,
    // Units in a row, rounded up.
    units: u32,
    // In bytes: where the first row starts, from one row to the next, and from one matrix (the gate,
    // an expert or a key head) to the next.
    offset: u32,
    row_stride: u32,
    matrix_stride: u32,
    // In quads of four floats, from one token's or head's input to the next.
    input_stride: u32,
    // Tokens, or query heads.
    tokens: u32,
    heads_per_key: u32,
    // The experts that each token uses, or the query heads that it has.
    per_token: u32,
    // In bytes, from a key to its value.
    values_offset: u32,
    // Of attention: what a product is multiplied by to make a score, and the cap on that.
    scale: f32,
    softcap: f32,
    has_mask: u32,
    // A token sees at most the last `window` keys, and none before the last multiple of `period`.
    window: u32,
    period: u32,
    chunks: u32,
    // The tiles of tokens, or those of one key head's lines and the lines in each.
    tiles: u32,
    tile_lines: u32,
    // The grid is folded into two dimensions, since one holds only 65,535 groups.
    grid_width: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

// Folding leaves a few surplus groups at the end, which must write nothing.
fn group_index(group: vec3u) -> u32 {
    return group.y * params.grid_width + group.x;
}

// Runs before `experts` on a prompt, as one workgroup. It deals the lines of the output, one for each token and slot, into tiles
// of up to TILE_TOKENS that have the same expert.
//
// `lists` starts with each tile's expert and its number of lines, which may be 0. Then come TILE_TOKENS places for each tile.

#include "params.wgsl"

@group(0) @binding(6) var<storage, read_write> lists: array<u32>;
@group(0) @binding(9) var<storage, read> indices: array<u32>;

// For each expert, the number of its lines, and later the next place for one.
var<workgroup> counts: array<atomic<u32>, EXPERTS>;
var<workgroup> first_tiles: array<u32, EXPERTS + 1u>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let lines = params.tokens * params.per_token;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    workgroupBarrier();
    for (var line = thread; line < lines; line += THREADS) {
        atomicAdd(&counts[indices[line]], 1u);
    }
    workgroupBarrier();
    if thread == 0u {
        var tiles = 0u;
        for (var expert = 0u; expert < EXPERTS; expert++) {
            first_tiles[expert] = tiles;
            tiles += (atomicLoad(&counts[expert]) + TILE_TOKENS - 1u) / TILE_TOKENS;
        }
        first_tiles[EXPERTS] = tiles;
    }
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let first = first_tiles[expert];
        let count = atomicExchange(&counts[expert], first * TILE_TOKENS);
        for (var tile = first; tile < first_tiles[expert + 1u]; tile++) {
            lists[2u * tile] = expert;
            lists[2u * tile + 1u] = min(count - (tile - first) * TILE_TOKENS, TILE_TOKENS);
        }
    }
    for (var tile = first_tiles[EXPERTS] + thread; tile < params.tiles; tile += THREADS) {
        lists[2u * tile] = 0u;
        lists[2u * tile + 1u] = 0u;
    }
    workgroupBarrier();
    for (var line = thread; line < lines; line += THREADS) {
        lists[2u * params.tiles + atomicAdd(&counts[indices[line]], 1u)] = line;
    }
}

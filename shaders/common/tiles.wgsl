// The core of matmul. A workgroup makes the results of TILE_ROWS rows and TILE_TOKENS tokens, in steps of DEPTH columns.
// In each step the threads decode the weights once into workgroup memory, and then multiply. The op supplies
//
//     fn put_weights(row: u32, place: u32, unit: Unit)
//     fn put_inputs(token: u32, piece: u32, bits: vec4u)      a piece is 16 bytes: PIECE inputs
//
// With GROUPED this is `experts`: group_lines.wgsl has given each tile of tokens an expert, and the lines that use it.

#pragma once
#include "unit.wgsl"
#include "multiplicands.wgsl"
#include "ordered.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;
// Under SCALED, what order_inputs.wgsl has divided each token by.
@group(0) @binding(5) var<storage, read> divisors: array<f32>;
@group(0) @binding(6) var<storage, read> lists: array<u32>;

const STEP_UNITS = DEPTH / UNIT_WEIGHTS;
const STEP_PIECES = DEPTH / PIECE;

struct Tile {
    // The address of its matrix.
    weights: u32,
    row: u32,
    token: u32,
    // How many it has.
    tokens: u32,
}

// A thread's share of a step. It is fetched a step ahead, so that multiplying hides the wait for memory.
struct Share {
    units: array<Unit, UNITS_EACH>,
    pieces: array<vec4u, PIECES_EACH>,
}

// Tiles that share rows are neighbours, and find them in the cache.
fn own_tile(group: vec3u) -> Tile {
    let index = group_index(group) % params.tiles;
    let row = group_index(group) / params.tiles * TILE_ROWS;
    let token = index * TILE_TOKENS;
#ifdef GROUPED
    return Tile(params.offset + lists[2u * index] * params.matrix_stride, row, token, lists[2u * index + 1u]);
#else
    return Tile(params.offset, row, token, min(params.tokens - token, TILE_TOKENS));
#endif
}

// For one of a tile's tokens, its line of the output and its input.
fn line_of(tile: Tile, token: u32) -> vec2u {
#ifdef GROUPED
    let line = lists[2u * params.tiles + tile.token + token];
    return vec2u(line, line / params.per_token);
#else
    return vec2u(tile.token + token);
#endif
}

fn step_count() -> u32 {
    return (params.units + STEP_UNITS - 1u) / STEP_UNITS;
}

// Past the last row, token or unit, the last is repeated. Past the last column the inputs are zero.
fn fetch(tile: Tile, step: u32, thread: u32) -> Share {
    var share: Share;
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let at = unit_at(i * THREADS + thread, STEP_UNITS);
        if UNITS_EACH * THREADS == TILE_ROWS * STEP_UNITS || at.x < TILE_ROWS {
            let row = min(tile.row + at.x, params.rows - 1u);
            share.units[i] = load_unit(tile.weights + row * params.row_stride, min(step * STEP_UNITS + at.y, params.units - 1u));
        }
    }
    let pieces = params.input_stride * 4u / PIECE;
    #unroll
    for (var i = 0u; i < PIECES_EACH; i++) {
        let slot = i * THREADS + thread;
        let token = line_of(tile, min(slot / STEP_PIECES, tile.tokens - 1u)).y;
        let piece = step * STEP_PIECES + slot % STEP_PIECES;
        share.pieces[i] = select(vec4u(), inputs[piece_at(token, min(piece, pieces - 1u))], piece < pieces);
    }
    return share;
}

fn put(share: Share, thread: u32) {
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let at = unit_at(i * THREADS + thread, STEP_UNITS);
        if UNITS_EACH * THREADS == TILE_ROWS * STEP_UNITS || at.x < TILE_ROWS {
            put_weights(at.x, at.y, share.units[i]);
        }
    }
    #unroll
    for (var i = 0u; i < PIECES_EACH; i++) {
        let slot = i * THREADS + thread;
        if PIECES_EACH * THREADS == TILE_TOKENS * STEP_PIECES || slot < TILE_TOKENS * STEP_PIECES {
            put_inputs(slot / STEP_PIECES, slot % STEP_PIECES, share.pieces[i]);
        }
    }
}

// The row and the token count from the tile's first.
fn put_result(tile: Tile, row: u32, token: u32, sum: f32) {
    let line = line_of(tile, min(token, tile.tokens - 1u));
    var result = sum;
#ifdef SCALED
    result *= divisors[line.y];
#endif
    if tile.row + row < params.rows && token < tile.tokens {

        output[line.x * params.rows + tile.row + row] = result;
    }
}

// The core of matmul. A workgroup makes the results of TILE_ROWS rows and TILE_TOKENS tokens, in steps of DEPTH columns.
// In each step the threads decode the weights once into workgroup memory, and then multiply. The op supplies
//
//     fn put_weights(row: u32, quad: u32, weights: vec4f)
//     fn put_inputs(token: u32, piece: u32, bits: vec4u)      a piece is 16 bytes: PIECE inputs

#pragma once
#include "unit.wgsl"
#include "multiplicands.wgsl"

@group(0) @binding(3) var<storage, read> inputs: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

const STEP_UNITS = DEPTH / UNIT_WEIGHTS;
const STEP_PIECES = DEPTH / PIECE;

// A thread's share of a step. It is fetched a step ahead, so that multiplying hides the wait for memory.
struct Share {
    units: array<Unit, UNITS_EACH>,
    pieces: array<vec4u, PIECES_EACH>,
}

// The first row and token. Tiles that share rows are neighbours, and find them in the cache.
fn tile_corner(group: vec3u) -> vec2u {
    let across = (params.tokens + TILE_TOKENS - 1u) / TILE_TOKENS;
    return vec2u(group_index(group) / across * TILE_ROWS, group_index(group) % across * TILE_TOKENS);
}

fn step_count() -> u32 {
    return (params.units + STEP_UNITS - 1u) / STEP_UNITS;
}

// Past the last row, token or unit, the last is repeated. Past the last column the inputs are zero.
fn fetch(corner: vec2u, step: u32, thread: u32) -> Share {
    var share: Share;
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let slot = i * THREADS + thread;
        let row = min(corner.x + slot / STEP_UNITS % TILE_ROWS, params.rows - 1u);
        let u = min(step * STEP_UNITS + slot % STEP_UNITS, params.units - 1u);
        share.units[i] = load_unit(params.offset + row * params.row_stride, u);
    }
    let pieces = params.input_stride * 4u / PIECE;
    #unroll
    for (var i = 0u; i < PIECES_EACH; i++) {
        let slot = i * THREADS + thread;
        let token = min(corner.y + slot / STEP_PIECES % TILE_TOKENS, params.tokens - 1u);
        let piece = step * STEP_PIECES + slot % STEP_PIECES;
        share.pieces[i] = select(vec4u(), inputs[token * pieces + min(piece, pieces - 1u)], piece < pieces);
    }
    return share;
}

fn put(share: Share, thread: u32) {
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let slot = i * THREADS + thread;
        let unit = share.units[i];
        let scale = unit.scale * unit.factor;
        let shift = -PENDING_ZERO * scale - unit.minimum;
        if UNITS_EACH * THREADS == TILE_ROWS * STEP_UNITS || slot < TILE_ROWS * STEP_UNITS {
            #unroll
            for (var k = 0u; k < QUADS; k++) {
                let weights = fma(multiplicands(unit, k), vec4f(scale[k / RUN]) * PRESCALE, vec4f(shift[k / RUN]));
                put_weights(slot / STEP_UNITS, slot % STEP_UNITS * QUADS + k, weights);
            }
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

fn put_result(row: u32, token: u32, result: f32) {
    if row < params.rows && token < params.tokens {
        output[token * params.rows + row] = result;
    }
}

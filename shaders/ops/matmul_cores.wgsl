// matmul on the matrix cores. A subgroup has OWN_ROWS by OWN_TOKENS squares, and one of SLICES parts of each step's columns.
// A small tile's step is far shorter than a wait for memory, so it fetches AHEAD steps at once.

#include "tiles.wgsl"
#include "core_weights.wgsl"

// A piece of padding puts eight lines in different banks.
const LINE = 2u * (STEP_PIECES + 1u);
var<workgroup> weight_tile: array<vec4<f16>, TILE_ROWS * LINE>;
var<workgroup> input_tile: array<vec4<f16>, TILE_TOKENS * LINE>;
// Squares go out through here, a subgroup's at a time, since the matrix may end inside one.
const SQUARE = SIDE * SIDE;
var<workgroup> squares: array<f32, SQUARE * THREADS / SUBGROUP>;

const ROW_SUBGROUPS = TILE_ROWS / (SIDE * OWN_ROWS);

fn put_weights(row: u32, place: u32, unit: Unit) {
    #unroll
    for (var i = 0u; i < RUN; i++) {
        let piece = weight_piece(unit, i);
        weight_tile[row * LINE + place * QUADS + 2u * i] = piece[0];
        weight_tile[row * LINE + place * QUADS + 2u * i + 1u] = piece[1];
    }
}

fn put_inputs(token: u32, piece: u32, bits: vec4u) {
    input_tile[token * LINE + 2u * piece] = piece_of_bits(bits)[0];
    input_tile[token * LINE + 2u * piece + 1u] = piece_of_bits(bits)[1];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = own_tile(group);
    if tile.tokens == 0u {
        return;
    }
    prepare_format(thread);
    let team = thread / (SLICES * SUBGROUP);
    let slice = thread / SUBGROUP % SLICES;
    let first = SIDE * vec2u(team % ROW_SUBGROUPS * OWN_ROWS, team / ROW_SUBGROUPS * OWN_TOKENS);
    var sums: array<array<Sums, OWN_ROWS>, OWN_TOKENS>;
    put(fetch(tile, 0u, thread), thread);
    let starts = first * LINE + slice * OWN_DEPTH * SIDE_QUADS;
    for (var step = 0u; step < step_count(); step += AHEAD) {
        workgroupBarrier();
        var shares: array<Share, AHEAD>;
        #unroll
        for (var s = 0u; s < AHEAD; s++) {
            shares[s] = fetch(tile, step + s + 1u, thread);
        }
        #unroll
        for (var s = 0u; s < AHEAD; s++) {
            if s > 0u {
                workgroupBarrier();
            }
            #unroll
            for (var k = 0u; k < OWN_DEPTH; k++) {
                var weights: array<Right, OWN_ROWS>;
                #unroll
                for (var r = 0u; r < OWN_ROWS; r++) {
                    weights[r] = coopLoad<Right>(&weight_tile[starts.x + r * SIDE * LINE + k * SIDE_QUADS], LINE);
                }
                #unroll
                for (var t = 0u; t < OWN_TOKENS; t++) {
                    let x = coopLoadT<Left>(&input_tile[starts.y + t * SIDE * LINE + k * SIDE_QUADS], LINE);
                    #unroll
                    for (var r = 0u; r < OWN_ROWS; r++) {
                        sums[t][r] = coopMultiplyAdd(x, weights[r], sums[t][r]);
                    }
                }
            }
            workgroupBarrier();
            put(shares[s], thread);
        }
    }

    #unroll
    for (var t = 0u; t < OWN_TOKENS; t++) {
        #unroll
        for (var r = 0u; r < OWN_ROWS; r++) {
            coopStoreT(sums[t][r], &squares[thread / SUBGROUP * SQUARE], SIDE);
            workgroupBarrier();
            let at = first + SIDE * vec2u(r, t);
            #unroll
            for (var turn = 0u; turn < RESULTS_EACH; turn++) {
                let i = turn * SLICES * SUBGROUP + thread % (SLICES * SUBGROUP);
                if SQUARE >= SLICES * SUBGROUP || i < SQUARE {
                    var sum = 0.0;
                    for (var s = 0u; s < SLICES; s++) {
                        sum += squares[(team * SLICES + s) * SQUARE + i];
                    }
                    put_result(tile, at.x + i % SIDE, at.y + i / SIDE, sum);
                }
            }
            workgroupBarrier();
        }
    }
}

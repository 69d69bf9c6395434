// output[token][row] = dot(row, input[token]), in f32. A thread sums OWN_ROWS rows for each of OWN_TOKENS tokens.

#include "tiles.wgsl"

// One quad of padding puts the same quad of neighbouring rows in different banks.
const STEP_QUADS = DEPTH / 4u;
var<workgroup> weight_tile: array<array<vec4f, STEP_QUADS + 1u>, TILE_ROWS>;
var<workgroup> input_tile: array<array<vec4f, STEP_QUADS + 1u>, TILE_TOKENS>;

const ROW_THREADS = TILE_ROWS / OWN_ROWS;
const TOKEN_THREADS = TILE_TOKENS / OWN_TOKENS;

// F16_OPERANDS rounds as matrix cores do. It gains no speed, and lets their arithmetic be tested on any adapter.
fn operand(values: vec4f) -> vec4f {
#ifdef F16_OPERANDS
    return vec4f(unpack2x16float(pack2x16float(values.xy)), unpack2x16float(pack2x16float(values.zw)));
#else
    return values;
#endif
}

fn put_weights(row: u32, place: u32, unit: Unit) {
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        weight_tile[row][place * QUADS + k] = operand(weights_of(unit, k));
    }
}

fn put_inputs(token: u32, piece: u32, bits: vec4u) {
    input_tile[token][piece] = operand(bitcast<vec4f>(bits));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = own_tile(group);
    if tile.tokens == 0u {
        return;
    }
    prepare_format(thread);
    let first = vec2u(thread % ROW_THREADS, thread / ROW_THREADS);
    let has_results = first.y < tile.tokens;
    var sums: array<array<f32, OWN_ROWS>, OWN_TOKENS>;
    var share = fetch(tile, 0u, thread);
    for (var step = 1u; step <= step_count(); step++) {
        put(share, thread);
        workgroupBarrier();
        share = fetch(tile, step, thread);
        for (var k = 0u; k < STEP_QUADS && has_results; k++) {
            var weights: array<vec4f, OWN_ROWS>;
            #unroll
            for (var r = 0u; r < OWN_ROWS; r++) {
                weights[r] = weight_tile[first.x + r * ROW_THREADS][k];
            }
            #unroll
            for (var t = 0u; t < OWN_TOKENS; t++) {
                let x = input_tile[first.y + t * TOKEN_THREADS][k];
                #unroll
                for (var r = 0u; r < OWN_ROWS; r++) {
                    let w = weights[r];
                    sums[t][r] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[t][r]))));
                }
            }
        }
        workgroupBarrier();
    }

    #unroll
    for (var t = 0u; t < OWN_TOKENS; t++) {
        #unroll
        for (var r = 0u; r < OWN_ROWS; r++) {
            put_result(tile, first.x + r * ROW_THREADS, first.y + t * TOKEN_THREADS, sums[t][r]);
        }
    }
}

// matmul on the matrix cores: f16 operands and f32 sums. A subgroup of 32 has OWN_ROWS by OWN_TOKENS squares of 16.

enable f16;
enable wgpu_cooperative_matrix;

#include "tiles.wgsl"

// Two quads of padding keep a line aligned to 16 bytes, and put eight lines in different banks.
const LINE = DEPTH / 4u + 2u;
var<workgroup> weight_tile: array<vec4<f16>, LINE * TILE_ROWS>;
var<workgroup> input_tile: array<vec4<f16>, LINE * TILE_TOKENS>;
// Squares go out through here, a subgroup's at a time, since the matrix may end inside one.
var<workgroup> squares: array<f32, 8u * THREADS>;

const ROW_SUBGROUPS = TILE_ROWS / (16u * OWN_ROWS);

fn put_weights(row: u32, quad: u32, weights: vec4f) {
    weight_tile[row * LINE + quad] = vec4<f16>(weights);
}

fn put_inputs(token: u32, piece: u32, bits: vec4u) {
    input_tile[token * LINE + 2u * piece] = bitcast<vec4<f16>>(bits.xy);
    input_tile[token * LINE + 2u * piece + 1u] = bitcast<vec4<f16>>(bits.zw);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_format(thread);
    let corner = tile_corner(group);
    let subgroup = thread / 32u;
    let first = 16u * vec2u(subgroup % ROW_SUBGROUPS * OWN_ROWS, subgroup / ROW_SUBGROUPS * OWN_TOKENS);
    var sums: array<array<coop_mat16x16<f32, C>, OWN_ROWS>, OWN_TOKENS>;
    var share = fetch(corner, 0u, thread);
    for (var step = 1u; step <= step_count(); step++) {
        put(share, thread);
        workgroupBarrier();
        share = fetch(corner, step, thread);
        #unroll
        for (var k = 0u; k < STEP_SQUARES; k++) {
            var weights: array<coop_mat16x16<f16, B>, OWN_ROWS>;
            #unroll
            for (var r = 0u; r < OWN_ROWS; r++) {
                weights[r] = coopLoad<coop_mat16x16<f16, B>>(&weight_tile[(first.x + 16u * r) * LINE + 4u * k], LINE);
            }
            #unroll
            for (var t = 0u; t < OWN_TOKENS; t++) {
                let x = coopLoadT<coop_mat16x16<f16, A>>(&input_tile[(first.y + 16u * t) * LINE + 4u * k], LINE);
                #unroll
                for (var r = 0u; r < OWN_ROWS; r++) {
                    sums[t][r] = coopMultiplyAdd(x, weights[r], sums[t][r]);
                }
            }
        }
        workgroupBarrier();
    }

    #unroll
    for (var t = 0u; t < OWN_TOKENS; t++) {
        #unroll
        for (var r = 0u; r < OWN_ROWS; r++) {
            coopStoreT(sums[t][r], &squares[256u * subgroup], 16u);
            workgroupBarrier();
            let at = corner + first + 16u * vec2u(r, t);
            for (var i = thread % 32u; i < 256u; i += 32u) {
                put_result(at.x + i % 16u, at.y + i / 16u, squares[256u * subgroup + i]);
            }
            workgroupBarrier();
        }
    }
}

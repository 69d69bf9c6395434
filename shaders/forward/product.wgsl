// sums += scale * left * right, in f32, for factors with any strides: so either may be transposed, as in X X^T. With REPLACES,
// it overwrites the sums. It makes a batch of such products, in two dimensions: the heads, and the chunks.
//
// LOWER_SUMS and UPPER_SUMS skip the tiles that are not in that triangle. LOWER_RIGHT and UPPER_RIGHT say that the right factor is
// zero outside it. IS_SHORT says that there are no more rows than half a tile has.

#include "grid.wgsl"

struct Params {
    rows: u32,
    columns: u32,
    // The length of the sum.
    depth: u32,
    scale: f32,
    left_start: u32,
    left_row_step: u32,
    left_depth_step: u32,
    right_start: u32,
    right_column_step: u32,
    right_depth_step: u32,
    sums_start: u32,
    sums_stride: u32,
    heads: u32,
    chunks: u32,
    left_head_step: u32,
    right_head_step: u32,
    sums_head_step: u32,
    left_chunk_step: u32,
    right_chunk_step: u32,
    sums_chunk_step: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> left: array<f32>;
@group(0) @binding(2) var<storage, read> right: array<f32>;
@group(0) @binding(3) var<storage, read_write> sums: array<f32>;

const TILE = 128u;
const DEPTH = 8u;
// One quad of padding spreads a line's stores over the banks.
const LINE = TILE / 4u + 1u;

var<workgroup> left_tile: array<vec4f, DEPTH * LINE>;
var<workgroup> right_tile: array<vec4f, DEPTH * LINE>;

// The quad of a step that a thread fetches, and its place along the sum. Neighbours read neighbouring memory.
fn slot(side_step: u32, thread: u32) -> vec2u {
    return select(vec2u(thread / DEPTH, thread % DEPTH), vec2u(thread % 32u, thread / 32u), side_step == 1u);
}

// Past the matrix's side, its last line is repeated.
fn starts(start: u32, side_step: u32, corner: u32, side: u32, quad: u32) -> vec4u {
    return start + min(corner + 4u * quad + vec4u(0u, 1u, 2u, 3u), vec4u(side - 1u)) * side_step;
}

fn fetch_left(starts: vec4u, k: u32) -> vec4f {
    let at = starts + min(k, params.depth - 1u) * params.left_depth_step;
    return select(vec4f(), vec4f(left[at.x], left[at.y], left[at.z], left[at.w]), k < params.depth);
}

fn fetch_right(starts: vec4u, k: u32) -> vec4f {
    let at = starts + min(k, params.depth - 1u) * params.right_depth_step;
    return select(vec4f(), vec4f(right[at.x], right[at.y], right[at.z], right[at.w]), k < params.depth);
}

fn add_quad(start: u32, row: u32, column: u32, totals: vec4f) {
    #unroll
    for (var i = 0u; i < 4u; i++) {
        if row + i < params.rows && column < params.columns {
#ifdef REPLACES
            sums[start + column * params.sums_stride + row + i] = params.scale * totals[i];
#else
            sums[start + column * params.sums_stride + row + i] += params.scale * totals[i];
#endif
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let down = (params.rows + TILE - 1u) / TILE;
    let tiles = down * ((params.columns + TILE - 1u) / TILE);
    let corner = TILE * vec2u(group_of(at) % down, group_of(at) % tiles / down);
    let head = group_of(at) / tiles % params.heads;
    let chunk = group_of(at) / tiles / params.heads;
    if chunk >= params.chunks { return; }
    var steps = vec2u(0u, params.depth);
#ifdef LOWER_SUMS
    if corner.y > corner.x { return; }
#elif defined(UPPER_SUMS)
    if corner.x > corner.y { return; }
#elif defined(LOWER_RIGHT)
    steps.x = corner.y;
#elif defined(UPPER_RIGHT)
    steps.y = min(steps.y, corner.y + TILE);
#endif
    let start = vec3u(params.left_start, params.right_start, params.sums_start)
        + head * vec3u(params.left_head_step, params.right_head_step, params.sums_head_step)
        + chunk * vec3u(params.left_chunk_step, params.right_chunk_step, params.sums_chunk_step);
    let left_slot = slot(params.left_row_step, at.thread);
    let right_slot = slot(params.right_column_step, at.thread);
    let left_starts = starts(start.x, params.left_row_step, corner.x, params.rows, left_slot.x);
    let right_starts = starts(start.y, params.right_column_step, corner.y, params.columns, right_slot.x);

    // A thread has two quads of rows, and two of columns, each half a tile apart.
    let own = vec2u(at.thread % 16u, at.thread / 16u);
    var totals: array<vec4f, 16>;
    var next_left = fetch_left(left_starts, steps.x + left_slot.y);
    var next_right = fetch_right(right_starts, steps.x + right_slot.y);
    for (var step = steps.x; step < steps.y; step += DEPTH) {
        left_tile[left_slot.y * LINE + left_slot.x] = next_left;
        right_tile[right_slot.y * LINE + right_slot.x] = next_right;
        workgroupBarrier();
        next_left = fetch_left(left_starts, step + DEPTH + left_slot.y);
        next_right = fetch_right(right_starts, step + DEPTH + right_slot.y);
        #unroll
        for (var k = 0u; k < 8u; k++) {
            let upper = left_tile[k * LINE + own.x];
            let lower = left_tile[k * LINE + own.x + 16u];
            let near = right_tile[k * LINE + own.y];
            let far = right_tile[k * LINE + own.y + 16u];
            #unroll
            for (var c = 0u; c < 4u; c++) {
                totals[c] = fma(upper, vec4f(near[c]), totals[c]);
                totals[c + 8u] = fma(upper, vec4f(far[c]), totals[c + 8u]);
#ifndef IS_SHORT
                totals[c + 4u] = fma(lower, vec4f(near[c]), totals[c + 4u]);
                totals[c + 12u] = fma(lower, vec4f(far[c]), totals[c + 12u]);
#endif
            }
        }
        workgroupBarrier();
    }

    #unroll
    for (var i = 0u; i < 16u; i++) {
        add_quad(start.z, corner.x + 4u * own.x + i / 4u % 2u * 64u, corner.y + 4u * own.y + i / 8u * 64u + i % 4u, totals[i]);
    }
}

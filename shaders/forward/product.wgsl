// result += scale * first * second, in f32, for factors with any strides: so either may be transposed, as in X X^T.
//
// a and b describe the two factors: the start, the step along the result's side, and the step along the sum. a.w is the
// length of the sum. The list has the result's start and stride. `mode` says to skip the tiles above the diagonal.

#import forward

const TILE = 128u;
const DEPTH = 8u;
// One quad of padding spreads a line's stores over the banks.
const LINE = TILE / 4u + 1u;

var<workgroup> left: array<vec4f, DEPTH * LINE>;
var<workgroup> right: array<vec4f, DEPTH * LINE>;

// The quad of a step that a thread fetches, and its place along the sum. Neighbours read neighbouring memory.
fn slot(factor: vec4u, thread: u32) -> vec2u {
    return select(vec2u(thread / DEPTH, thread % DEPTH), vec2u(thread % 32u, thread / 32u), factor.y == 1u);
}

// Past the matrix's side, its last line is repeated.
fn starts(factor: vec4u, corner: u32, side: u32, quad: u32) -> vec4u {
    return factor.x + min(corner + 4u * quad + vec4u(0u, 1u, 2u, 3u), vec4u(side - 1u)) * factor.y;
}

fn fetch_left(starts: vec4u, k: u32) -> vec4f {
    let at = starts + min(k, given.a.w - 1u) * given.a.z;
    return select(vec4f(), vec4f(first[at.x], first[at.y], first[at.z], first[at.w]), k < given.a.w);
}

fn fetch_right(starts: vec4u, k: u32) -> vec4f {
    let at = starts + min(k, given.a.w - 1u) * given.b.z;
    return select(vec4f(), vec4f(second[at.x], second[at.y], second[at.z], second[at.w]), k < given.a.w);
}

fn add_quad(row: u32, column: u32, sums: vec4f) {
    #unroll
    for (var i = 0u; i < 4u; i++) {
        if row + i < given.rows && column < given.columns {
            result[list[0] + column * list[1] + row + i] += given.scale * sums[i];
        }
    }
}

@compute @workgroup_size(THREADS)
fn product(at: Invocation) {
    let down = (given.rows + TILE - 1u) / TILE;
    let corner = TILE * vec2u(group_of(at) % down, group_of(at) / down);
    if corner.y >= given.columns || (given.mode != 0u && corner.y > corner.x) { return; }
    let left_slot = slot(given.a, at.thread);
    let right_slot = slot(given.b, at.thread);
    let left_starts = starts(given.a, corner.x, given.rows, left_slot.x);
    let right_starts = starts(given.b, corner.y, given.columns, right_slot.x);

    // A thread has two quads of rows, and two of columns, each half a tile apart.
    let own = vec2u(at.thread % 16u, at.thread / 16u);
    var sums: array<vec4f, 16>;
    var next_left = fetch_left(left_starts, left_slot.y);
    var next_right = fetch_right(right_starts, right_slot.y);
    for (var step = 0u; step < given.a.w; step += DEPTH) {
        left[left_slot.y * LINE + left_slot.x] = next_left;
        right[right_slot.y * LINE + right_slot.x] = next_right;
        workgroupBarrier();
        next_left = fetch_left(left_starts, step + DEPTH + left_slot.y);
        next_right = fetch_right(right_starts, step + DEPTH + right_slot.y);
        #unroll
        for (var k = 0u; k < 8u; k++) {
            let upper = left[k * LINE + own.x];
            let lower = left[k * LINE + own.x + 16u];
            let near = right[k * LINE + own.y];
            let far = right[k * LINE + own.y + 16u];
            #unroll
            for (var c = 0u; c < 4u; c++) {
                sums[c] = fma(upper, vec4f(near[c]), sums[c]);
                sums[c + 4u] = fma(lower, vec4f(near[c]), sums[c + 4u]);
                sums[c + 8u] = fma(upper, vec4f(far[c]), sums[c + 8u]);
                sums[c + 12u] = fma(lower, vec4f(far[c]), sums[c + 12u]);
            }
        }
        workgroupBarrier();
    }

    #unroll
    for (var i = 0u; i < 16u; i++) {
        add_quad(corner.x + 4u * own.x + i / 4u % 2u * 64u, corner.y + 4u * own.y + i / 8u * 64u + i % 4u, sums[i]);
    }
}

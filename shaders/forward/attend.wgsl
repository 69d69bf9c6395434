// Attention in f32. A workgroup takes one head for four neighbouring queries of a chunk, which share its keys.
//
// `first`, `second` and `third` are the queries, keys and values, `rows` the query heads and `columns` the chunks.
// a: a chunk's length, the key heads, the window, and how many keys come before a chunk's first query.
// b: the steps, in tokens, between two chunks' keys and between two keys of a chunk. If `mode` is set, the list has sinks.

#import forward

const OWN = (VALUE_WIDTH + THREADS - 1u) / THREADS;
const UNSEEN = -3e38;

// Each has a lane for each query.
var<workgroup> queries: array<vec4f, WIDTH>;
var<workgroup> scores: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn attend(at: Invocation) {
    let blocks = (given.a.x + 3u) / 4u;
    let head = group_of(at) % given.rows;
    let chunk = group_of(at) / given.rows / blocks;
    if chunk >= given.columns { return; }
    let places = min(group_of(at) / given.rows % blocks * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(given.a.x - 1u));
    let lines = (chunk * given.a.x + places) * given.rows + head;
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        let source = lines * WIDTH + i;
        queries[i] = given.scale * vec4f(first[source.x], first[source.y], first[source.z], first[source.w]);
    }
    let ends = given.a.w + places + 1u;
    let starts = ends - min(ends, vec4u(given.a.z));
    let first_line = chunk * given.b.x * given.a.y + head / (given.rows / given.a.y);
    let line_step = given.b.y * given.a.y;

    var top = vec4f(select(-1e30, listed(head * given.mode), given.mode != 0u));
    var total = vec4f(f32(given.mode));
    var sums: array<vec4f, OWN>;
    for (var start = starts.x; start < ends.w; start += THREADS) {
        let count = min(THREADS, ends.w - start);
        let key = start + at.thread;
        let key_start = (first_line + min(key, ends.w - 1u) * line_step) * WIDTH;
        workgroupBarrier();
        var score = vec4f();
        for (var i = 0u; i < WIDTH; i++) {
            score += queries[i] * second[key_start + i];
        }
        score = select(vec4f(UNSEEN), score, (vec4u(key) >= starts) & (vec4u(key) < ends));
        scores[at.thread] = score;
        workgroupBarrier();
        let earlier_top = top;
        for (var k = 0u; k < count; k++) {
            top = max(top, scores[k]);
        }
        workgroupBarrier();
        scores[at.thread] = exp(max(score - top, vec4f(-80.0)));
        workgroupBarrier();

        let kept = exp(max(earlier_top - top, vec4f(-80.0)));
        total *= kept;
        for (var i = 0u; i < OWN; i++) {
            sums[i] *= kept;
        }
        for (var k = 0u; k < count; k++) {
            let value_start = (first_line + (start + k) * line_step) * VALUE_WIDTH;
            total += scores[k];
            for (var i = 0u; i < OWN; i++) {
                sums[i] += scores[k] * third[value_start + min(i * THREADS + at.thread, VALUE_WIDTH - 1u)];
            }
        }
    }
    for (var i = 0u; i < OWN && i * THREADS + at.thread < VALUE_WIDTH; i++) {
        for (var q = 0u; q < 4u; q++) {
            result[lines[q] * VALUE_WIDTH + i * THREADS + at.thread] = sums[i][q] / total[q];
        }
    }
}

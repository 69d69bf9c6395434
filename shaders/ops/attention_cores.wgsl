// Attention on the matrix cores, over one chunk of the keys that a tile of lines sees. A line is a query head of a token, and a
// tile's lines share a key head.
//
// The workgroup decodes KEYS keys at a time into its memory, and then their values. A subgroup has 16 lines. A square's elements
// cannot be reached, so the scores go through workgroup memory, where LINE_LANES threads take each line's softmax.

#include "core_weights.wgsl"
#include "scoring.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

const LINES = THREADS / SUBGROUP * 16u;
const LINE_LANES = SUBGROUP / 16u;
// Scaling the sums to a new top takes a trip through memory, so a score may pass the top by this much before that is done.
const HEADROOM = 5.0;

// Each line has 16 bytes of padding. The values take the keys' place, since workgroup memory limits how many run at once.
const KEY_LINE = HEAD_QUADS + 2u;
const SCORE_LINE = KEYS / 4u + 1u;
const WEIGHT_LINE = KEYS / 4u + 2u;
var<workgroup> tile: array<vec4<f16>, KEYS * KEY_LINE>;
var<workgroup> scores: array<vec4f, LINES * SCORE_LINE>;
var<workgroup> weights: array<vec4<f16>, LINES * WEIGHT_LINE>;

@group(0) @binding(3) var<storage, read> queries: array<vec4f>;

struct Lines {
    key_head: u32,
    // Among those of the key head, which count its query heads for one token after another.
    first: u32,
    count: u32,
}

// A line's softmax so far. Each of its threads has the same top, and its own part of the total.
struct Softmax {
    top: f32,
    total: f32,
    // For the sums of the keys before the latest.
    factor: f32,
}

// Past the last, the last is repeated.
fn token_of(lines: Lines, line: u32) -> u32 {
    return (lines.first + min(line, lines.count - 1u)) / params.heads_per_key;
}

// Among the queries and the results.
fn place_of(lines: Lines, line: u32) -> u32 {
    let head = lines.key_head * params.heads_per_key + (lines.first + min(line, lines.count - 1u)) % params.heads_per_key;
    return token_of(lines, line) * params.per_token + head;
}

// Puts the queries of so many lines, from `first` on, where the keys will be.
fn put_queries(lines: Lines, first: u32, count: u32, thread: u32) {
    for (var start = 0u; start < count * HEAD_QUADS; start += THREADS) {
        let line = (start + thread) / HEAD_QUADS;
        let quad = (start + thread) % HEAD_QUADS;
        var query = vec4f();
        if first + start / HEAD_QUADS < lines.count {
            query = queries[place_of(lines, first + line) * HEAD_QUADS + quad];
#ifdef ROTATED
            query = rotate(query, thread);
#endif
        }
        if line < count {
            tile[line * KEY_LINE + quad] = vec4<f16>(query);
        }
    }
}

// Past `end`, the last key is repeated.
fn fetch(rows: u32, first: u32, end: u32, thread: u32) -> array<Unit, UNITS_EACH> {
    var units: array<Unit, UNITS_EACH>;
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let at = unit_at(i * THREADS + thread, LANES);
        units[i] = load_unit(rows + min(first + at.x, end - 1u) * params.row_stride, at.y);
    }
    return units;
}

fn put(units: array<Unit, UNITS_EACH>, thread: u32) {
    #unroll
    for (var i = 0u; i < UNITS_EACH; i++) {
        let at = unit_at(i * THREADS + thread, LANES);
        if UNITS_EACH * THREADS == KEYS * LANES || at.x < KEYS {
            #unroll
            for (var p = 0u; p < RUN; p++) {
                let piece = weight_piece(units[i], p);
                tile[at.x * KEY_LINE + at.y * QUADS + 2u * p] = piece[0];
                tile[at.x * KEY_LINE + at.y * QUADS + 2u * p + 1u] = piece[1];
            }
        }
    }
}

// Turns this thread's part of a line's products into weights. `key` is the first of that part.
fn soften(before: Softmax, line: u32, part: u32, token: u32, key: u32, seen: vec2u) -> Softmax {
    var own: array<vec4f, OWN_QUADS>;
    #unroll
    for (var i = 0u; i < OWN_QUADS; i++) {
        own[i] = scores[line * SCORE_LINE + part * OWN_QUADS + i] * params.scale;
    }
    if key < seen.x || key + 4u * OWN_QUADS > seen.y || IS_ADJUSTED {
        #unroll
        for (var i = 0u; i < OWN_QUADS; i++) {
            let keys = key + 4u * i + vec4u(0u, 1u, 2u, 3u);
            let near = clamp(keys, vec4u(seen.x), vec4u(seen.y - 1u));
            own[i] = select(vec4f(HIDDEN), adjusted(own[i], token, near), keys == near);
        }
    }
    var tops = own[0];
    #unroll
    for (var i = 0u; i < OWN_QUADS; i++) {
        tops = max(tops, own[i]);
    }
    var top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    for (var distance = 16u; distance < SUBGROUP; distance *= 2u) {
        top = max(top, subgroupShuffleXor(top, distance));
    }

    var after = Softmax(before.top, before.total, 1.0);
    if top > before.top + HEADROOM {
        after.top = top;
        after.factor = select(1.0, exp(before.top - top), before.top > HIDDEN);
    }
    // Where every key so far is hidden, each would otherwise be the top.
    let base = max(after.top, HIDDEN / 2.0);
    var totals = vec4f();
    #unroll
    for (var i = 0u; i < OWN_QUADS; i++) {
        let own_weights = exp(own[i] - base);
        weights[line * WEIGHT_LINE + part * OWN_QUADS + i] = vec4<f16>(own_weights);
        totals += own_weights;
    }
    after.total = fma(before.total, after.factor, (totals.x + totals.y) + (totals.z + totals.w));
    return after;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let chunk = group_index(group);
    if chunk >= params.chunks {
        return;
    }
    prepare_format(thread);
    let first_line = group.z % params.tiles * params.tile_lines;
    let lines = Lines(group.z / params.tiles, first_line, min(params.tokens * params.heads_per_key - first_line, params.tile_lines));
    let corner = thread / SUBGROUP * 16u;
    let line = corner + thread % 16u;
    let part = thread % SUBGROUP / 16u;
    let token = token_of(lines, line);
    let seen = seen_keys(token);

    var by_any = seen_keys(token_of(lines, 0u));
    for (var other = token_of(lines, 0u) + 1u; other <= token_of(lines, LINES); other++) {
        by_any = vec2u(min(by_any.x, seen_keys(other).x), max(by_any.y, seen_keys(other).y));
    }
    let chunk_keys = (by_any.y - by_any.x + params.chunks * KEYS - 1u) / (params.chunks * KEYS) * KEYS;
    let start = by_any.x + chunk * chunk_keys;
    let end = min(start + chunk_keys, by_any.y);
    let rows = params.offset + lines.key_head * params.matrix_stride;
    var units = fetch(rows, start, by_any.y, thread);

    var own_queries: array<array<Left, HEAD_SQUARES>, LINE_SQUARES>;
    for (var first = 0u; first < LINES; first += KEYS) {
        put_queries(lines, first, min(KEYS, LINES - first), thread);
        workgroupBarrier();
        if corner - first < KEYS {
            #unroll
            for (var l = 0u; l < LINE_SQUARES; l++) {
                #unroll
                for (var h = 0u; h < HEAD_SQUARES; h++) {
                    own_queries[l][h] = coopLoadT<Left>(&tile[(corner - first + l * SIDE) * KEY_LINE + h * SIDE_QUADS], KEY_LINE);
                }
            }
        }
        workgroupBarrier();
    }

    var sums: array<array<Sums, HEAD_SQUARES>, LINE_SQUARES>;
    var softmax = Softmax(HIDDEN, 0.0, 1.0);
    for (var key = start; key < end; key += KEYS) {
        put(units, thread);
        workgroupBarrier();
        units = fetch(rows + params.values_offset, key, end, thread);
        #unroll
        for (var k = 0u; k < KEY_SQUARES; k++) {
            var products = array<Sums, LINE_SQUARES>();
            #unroll
            for (var h = 0u; h < HEAD_SQUARES; h++) {
                let keys = coopLoad<Right>(&tile[k * SIDE * KEY_LINE + h * SIDE_QUADS], KEY_LINE);
                #unroll
                for (var l = 0u; l < LINE_SQUARES; l++) {
                    products[l] = coopMultiplyAdd(own_queries[l][h], keys, products[l]);
                }
            }
            #unroll
            for (var l = 0u; l < LINE_SQUARES; l++) {
                coopStoreT(products[l], &scores[(corner + l * SIDE) * SCORE_LINE + k * SIDE_QUADS], SCORE_LINE);
            }
        }
        workgroupBarrier();
        softmax = soften(softmax, line, part, token, key + part * 4u * OWN_QUADS, seen);
        if subgroupAny(softmax.factor != 1.0) {
            #unroll
            for (var h = 0u; h < HEAD_SQUARES; h++) {
                subgroupBarrier();
                #unroll
                for (var l = 0u; l < LINE_SQUARES; l++) {
                    coopStoreT(sums[l][h], &scores[(corner + l * SIDE) * SCORE_LINE], SCORE_LINE);
                }
                subgroupBarrier();
                for (var quad = part; quad < SIDE_QUADS; quad += LINE_LANES) {
                    scores[line * SCORE_LINE + quad] *= softmax.factor;
                }
                subgroupBarrier();
                #unroll
                for (var l = 0u; l < LINE_SQUARES; l++) {
                    sums[l][h] = coopLoadT<Sums>(&scores[(corner + l * SIDE) * SCORE_LINE], SCORE_LINE);
                }
            }
        }

        put(units, thread);
        workgroupBarrier();
        units = fetch(rows, key + KEYS, end, thread);
        #unroll
        for (var k = 0u; k < KEY_SQUARES; k++) {
            var own_weights: array<Left, LINE_SQUARES>;
            #unroll
            for (var l = 0u; l < LINE_SQUARES; l++) {
                own_weights[l] = coopLoadT<Left>(&weights[(corner + l * SIDE) * WEIGHT_LINE + k * SIDE_QUADS], WEIGHT_LINE);
            }
            #unroll
            for (var h = 0u; h < HEAD_SQUARES; h++) {
                let values = coopLoadT<Right>(&tile[k * SIDE * KEY_LINE + h * SIDE_QUADS], KEY_LINE);
                #unroll
                for (var l = 0u; l < LINE_SQUARES; l++) {
                    sums[l][h] = coopMultiplyAdd(own_weights[l], values, sums[l][h]);
                }
            }
        }
        workgroupBarrier();
    }

    let at = partial_at(place_of(lines, line), chunk);
    #unroll
    for (var h = 0u; h < HEAD_SQUARES; h++) {
        #unroll
        for (var l = 0u; l < LINE_SQUARES; l++) {
            coopStoreT(sums[l][h], &scores[(corner + l * SIDE) * SCORE_LINE], SCORE_LINE);
        }
        subgroupBarrier();
        for (var quad = part; quad < SIDE_QUADS && line < lines.count; quad += LINE_LANES) {
            partials[at + h * SIDE_QUADS + quad] = scores[line * SCORE_LINE + quad];
        }
        subgroupBarrier();
    }
    for (var distance = 16u; distance < SUBGROUP; distance *= 2u) {
        softmax.total += subgroupShuffleXor(softmax.total, distance);
    }
    if part == 0u && line < lines.count {
        partials[at + HEAD_QUADS] = vec4f(softmax.top, softmax.total, 0.0, 0.0);
    }
}

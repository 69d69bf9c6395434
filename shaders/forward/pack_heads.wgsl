// All that comes between the projections and attention: each head's norm, rope and rotation, and its place among the wide heads.
// A workgroup takes one head of one token: a query's or, with KEYS, a key's or a value's.
//
// The entries are the floats for `set_rows` or, with HALVES, a cache in f16 itself, which saves that dispatch.

#include "grid.wgsl"
#include "reduce.wgsl"
#include "head.wgsl"
#include "to_half.wgsl"
#include "turns.wgsl"

struct Params {
    tokens: u32,
    key_heads: u32,
    heads_per_key: u32,
    // Those that rope turns.
    pairs: u32,
    // A bit for each of the queries, the keys and the values that has an RMS norm.
    normed: u32,
    epsilon: f32,
    // A query is multiplied by `scale * (1 + growth * ln(1 + floor(position / period)))`.
    scale: f32,
    growth: f32,
    period: u32,
    // The lengths of the rotations. Queries take that of the keys.
    key_run: u32,
    value_run: u32,
    // Among the entries: from a wide key to its value, and to the next key.
    values_start: u32,
    entry_stride: u32,
    // Of a cache: for each sequence, and for each wide key head.
    sequence_rows: u32,
    head_rows: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> queries: array<f32>;
@group(0) @binding(2) var<storage, read> keys: array<f32>;
@group(0) @binding(3) var<storage, read> values: array<f32>;
// Those of the three norms, end to end.
@group(0) @binding(4) var<storage, read> gains: array<f32>;
// For each position, a sine and a cosine for each pair.
@group(0) @binding(5) var<storage, read> turns: array<vec2f>;
// Each token's, among those of a key head.
@group(0) @binding(6) var<storage, read> rows: array<u32>;
@group(0) @binding(7) var<storage, read_write> packed: array<f32>;
@group(0) @binding(8) var<storage, read_write> entries: array<u32>;

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;

fn load(role: u32, at: u32) -> f32 {
#ifdef KEYS
    if role == KEY { return keys[at]; }
    if role == VALUE { return values[at]; }
#endif
    return queries[at];
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    // Heads of zeros fill the last wide one.
    let key_slots = (params.key_heads + TOGETHER - 1u) / TOGETHER * TOGETHER;
    let query_slots = key_slots * params.heads_per_key;
    var slots = query_slots;
#ifdef KEYS
    slots += 2u * key_slots;
#endif
    let token = group_of(at) / slots;
    let slot = group_of(at) % slots;
    if token >= params.tokens { return; }
    let role = select(KEY + (slot - query_slots) / key_slots, QUERY, slot < query_slots);
    let index = select((slot - query_slots) % key_slots, slot, role == QUERY);
    let heads = params.key_heads * select(1u, params.heads_per_key, role == QUERY);
    let position = rows[token] % params.sequence_rows;

    var squares = 0.0;
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        let value = select(0.0, load(role, (token * heads + min(index, heads - 1u)) * WIDTH + i), index < heads);
        head[i] = value;
        squares += value * value;
    }
#ifdef GAINS
    if (params.normed & (1u << role)) != 0u {
        let factor = inverseSqrt(workgroup_sum(squares, at.thread) / f32(WIDTH) + params.epsilon);
        for (var i = at.thread; i < WIDTH; i += THREADS) {
            head[i] *= factor * gains[role * WIDTH + i];
        }
    }
#endif
#ifdef TURNS
    workgroupBarrier();
    for (var pair = at.thread; pair < params.pairs && role != VALUE; pair += THREADS) {
        let places = rope_pair(pair, params.pairs);
        let turned = turn(vec2f(head[places.x], head[places.y]), turns[position * params.pairs + pair]);
        head[places.x] = turned.x;
        head[places.y] = turned.y;
    }
#endif
    rotate_runs(select(params.key_run, params.value_run, role == VALUE), at.thread);

    if role == QUERY {
        let factor = params.scale * (1.0 + params.growth * log(1.0 + f32(position / params.period)));
        let own = packed_start(index, params.heads_per_key);
        for (var place = index * TOGETHER * WIDTH + at.thread; place < (index + 1u) * TOGETHER * WIDTH; place += THREADS) {
            packed[token * query_slots * TOGETHER * WIDTH + place] = select(0.0, factor * head[place % WIDTH], place - own < WIDTH);
        }
        return;
    }
    let start = (role - KEY) * params.values_start + index % TOGETHER * WIDTH;
#ifdef HALVES
    for (var i = 2u * at.thread; i < WIDTH; i += 2u * THREADS) {
        let row = index / TOGETHER * params.head_rows + rows[token];
        entries[(row * params.entry_stride + start + i) / 2u] = to_half(head[i]) | (to_half(head[i + 1u]) << 16u);
    }
#elif defined(KEYS)
    for (var i = at.thread; i < WIDTH; i += THREADS) {
        entries[(token * key_slots + index) / TOGETHER * params.entry_stride + start + i] = bitcast<u32>(head[i]);
    }
#endif
}

// cache[indices[token]] = encode(inputs[token]), by the rule of src/format/cache_rule.rs that a flag names.
//
// A workgroup takes a span of 4 * THREADS values, and a thread a quad of them. The blocks are put together in workgroup memory
// and stored by whole words, but for the halves of words at a span's ends, which it shares with its neighbours. A format's
// file supplies, under ENCODING,
//
//     fn put_code(block: u32, index: u32, code: u32)     by `put`, for a block that starts at that byte
//     LEVELS and ENCODING_GAIN                           unless its levels are even; what makes up for a rotation's factor

#include "unit.wgsl"
#include "staging.wgsl"
#include "to_half.wgsl"
#ifdef ROTATED
#include "rotation.wgsl"
#endif

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> cache: array<atomic<u32>>;
@group(0) @binding(9) var<storage, read> indices: array<u32>;

#ifdef FLOAT
fn encode(x: vec4f, thread: u32) {
    for (var i = 0u; i < 4u; i++) {
        let bits = bitcast<u32>(x[i]);
#ifdef BRAIN_FLOAT
        let stored = (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u;
#else
        let stored = select(to_half(x[i]), bits, BLOCK_BYTES == 4u);
#endif
        put((4u * thread + i) * BLOCK_BYTES, 0u, stored);
    }
}
#else
const BLOCK_THREADS = BLOCK_WEIGHTS / 4u;
var<workgroup> quads: array<vec4f, THREADS>;
var<workgroup> quad_sums: array<f32, THREADS>;

fn block_sum(terms: vec4f, thread: u32) -> f32 {
    workgroupBarrier();
    quad_sums[thread] = (terms.x + terms.y) + (terms.z + terms.w);
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < BLOCK_THREADS; i++) {
        sum += quad_sums[thread / BLOCK_THREADS * BLOCK_THREADS + i];
    }
    return sum;
}

// The block's least value, its greatest, and its first of the largest magnitude.
fn block_extremes(x: vec4f, thread: u32) -> vec3f {
    quads[thread] = x;
    workgroupBarrier();
    let first = thread - thread % BLOCK_THREADS;
    var found = vec3f(x.x, x.x, 0.0);
    for (var i = 0u; i < BLOCK_WEIGHTS; i++) {
        let value = quads[first + i / 4u][i % 4u];
        found = vec3f(min(found.x, value), max(found.y, value), select(found.z, value, abs(value) > abs(found.z)));
    }
    return found;
}

fn over(x: vec4f, d: f32) -> vec4f {
    return select(x / d, vec4f(), d == 0.0);
}

#ifdef LISTED_LEVELS
struct Nearest {
    codes: vec4u,
    levels: vec4f,
}

fn nearest(places: vec4f) -> Nearest {
    var found = Nearest(vec4u(), vec4f(f32(LEVELS[0])));
    #unroll
    for (var code = 0u; code < BOUNDARIES; code++) {
        let above = f32(LEVELS[code + 1u]);
        let is_above = places > vec4f((f32(LEVELS[code]) + above) / 2.0);
        found = Nearest(found.codes + vec4u(is_above), select(found.levels, vec4f(above), is_above));
    }
    return found;
}
#endif

fn encode(quad: vec4f, thread: u32) {
    let block = thread / BLOCK_THREADS * BLOCK_BYTES;
    let leads = thread % BLOCK_THREADS == 0u;
#ifdef ROTATED
    let x = rotate(quad, thread) * ENCODING_GAIN;
#else
    let x = quad;
#endif

#ifdef MAGNITUDE
    let d = abs(block_extremes(x, thread).z) / 127.0;
    let codes = bitcast<vec4u>(vec4i(round(over(x, d)))) & vec4u(255u);
#elif defined(PEAK)
    let d = block_extremes(x, thread).z / -f32(ZERO);
    let codes = min(vec4u(over(x, d) + (f32(ZERO) + 0.5)), vec4u(BOUNDARIES));
#elif defined(RANGE)
    let extremes = block_extremes(x, thread);
    let d = (extremes.y - extremes.x) / f32(BOUNDARIES);
    let codes = vec4u(over(x - extremes.x, d) + 0.5);
    if leads {
        put(block + 2u, 0u, to_half(extremes.x));
    }
#elif defined(REFITTED)
    let step = block_extremes(x, thread).z / f32(LEVELS[0]);
    // In units of the step, since the cubes of small values would vanish.
    let places = over(x, step);
    let found = nearest(places);
    let weighted = places * places * found.levels;
    let d = step * block_sum(weighted * places, thread) / max(block_sum(weighted * found.levels, thread), 1.0);
    let codes = found.codes;
#elif defined(ROOT_MEAN_SQUARE)
    let d = sqrt(block_sum(x * x, thread) / f32(BLOCK_WEIGHTS));
    let codes = nearest(over(x, d)).codes;
#elif defined(KEPT_NORM)
    let norm = sqrt(block_sum(x * x, thread));
    let found = nearest(over(x, norm));
    let d = norm / sqrt(block_sum(found.levels * found.levels, thread));
    let codes = found.codes;
#endif

    if leads {
        for (var at = 0u; at < BLOCK_BYTES; at += SCALE_STRIDE) {
            put(block + at, 0u, to_half(d));
        }
    }
    for (var i = 0u; i < 4u; i++) {
        put_code(block, thread % BLOCK_THREADS * 4u + i, codes[i]);
    }
}
#endif

fn staged_half(byte: u32) -> u32 {
    return (atomicLoad(&staged[byte / 4u]) >> (byte % 4u * 8u)) & 0xffffu;
}

// Copies so many staged bytes to an even address.
fn store(start: u32, bytes: u32, thread: u32) {
    for (var word = start / 4u + thread; 4u * word < start + bytes; word += THREADS) {
        var bits = 0u;
        var own = 0u;
        for (var half = 0u; half < 2u; half++) {
            // Before the start, this wraps around.
            let byte = 4u * word + 2u * half - start;
            if byte < bytes {
                bits |= staged_half(byte) << (16u * half);
                own |= 0xffffu << (16u * half);
            }
        }
        if own == 0xffffffffu {
            atomicStore(&cache[word], bits);
        } else {
            atomicAnd(&cache[word], ~own);
            atomicOr(&cache[word], bits);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let token = group.z;
    let span = group_index(group);
    let first = span * 4u * THREADS;
    if first >= params.cols {
        return;
    }
    // With one token, the latency of these loads is much of the time, so they overlap.
    let row = indices[token];
    let quad = inputs[token * params.input_stride + min(span * THREADS + thread, (params.cols - 1u) / 4u)];
    clear_staging(thread);
    encode(quad, thread);
    workgroupBarrier();
    let bytes = min(params.cols - first, 4u * THREADS) / BLOCK_WEIGHTS * BLOCK_BYTES;
    store(params.offset + row * params.row_stride + span * SPAN_BYTES, bytes, thread);
}

// turbo3 in either layout. A format supplies `load_part`: the scale of 32 weights, two words of their low bits and one
// of their high bits.

#pragma once
#define ROTATED
#define INT8_PRODUCT

const NORMALISER = 0.08838834764831845;
const FLIPS_BEFORE = vec4u(0xe46a0359u, 0x42f85949u, 0xa4c63bbbu, 0x49f250a9u);
const FLIPS_AFTER = vec4u(0x16acee90u, 0x3f628fdcu, 0xb7a5357au, 0xbea56562u);

// The magnitudes of the levels.
#ifdef LEVELS_V2
const M = vec4f(0.021663, 0.066822, 0.118786, 0.190207);
#else
const M = vec4f(0.021460, 0.065717, 0.117832, 0.190685);
#endif

#ifdef HALF_SUMS
#define PAIRED_LEVELS
#define CODEBOOK
#include "fields.wgsl"

// The levels of two neighbours. An index has the first's low two bits, the second's, and then the high bit of each.
var<workgroup> pairs: array<vec2<f16>, 64>;

fn level(code: u32) -> f32 {
    let rank = select(3u - code, code - 4u, code >= 4u);
    return select(select(M.x, M.y, rank == 1u), select(M.z, M.w, rank == 3u), rank >= 2u) * select(-1.0, 1.0, code >= 4u);
}

fn stage_codebook(thread: u32) {
    for (var i = thread; i < 64u; i += THREADS) {
        pairs[i] = vec2<f16>(vec2f(level((i & 3u) | ((i >> 2u) & 4u)), level(((i >> 2u) & 3u) | ((i >> 3u) & 4u))));
    }
    workgroupBarrier();
}

// For 16 weights: byte n of the first word is the index of pair 2n, and of the second that of pair 2n + 1.
fn pair_indices(low: u32, high: u32) -> vec2u {
    var spread = (high | (high << 8u)) & 0x00ff00ffu;
    spread = (spread | (spread << 4u)) & 0x0f0f0f0fu;
    let highs = vec2u(spread << 4u, spread << 2u) & vec2u(0x30303030u);
    return (vec2u(low, low >> 4u) & vec2u(0x0f0f0f0fu)) | highs;
}

fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_part(block, part);
    let indices = vec4u(pair_indices(loaded.codes.x, loaded.codes.z & 0xffffu), pair_indices(loaded.codes.y, loaded.codes.z >> 16u));
    return unit_of(indices, vec4u(), vec2f(loaded.scale));
}

fn paired_levels(unit: Unit, quad: u32) -> vec4<f16> {
    let byte = 1u << (quad % 4u * 8u);
    let first = quad / 4u * 2u;
    return vec4(pairs[dot4U8Packed(unit.words[first], byte)], pairs[dot4U8Packed(unit.words[first + 1u], byte)]);
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    return vec4f(paired_levels(unit, quad));
}
#elif !defined(INT8)
#define TABLE
#include "fields.wgsl"

alias Level = f32;
// Twice over, since the top bit of a nibble is left as it falls.
const LEVELS = array<Level, 16>(
    -M.w, -M.z, -M.y, -M.x, M.x, M.y, M.z, M.w,
    -M.w, -M.z, -M.y, -M.x, M.x, M.y, M.z, M.w,
);

// Nibble n of word i is the code of weight 4n + i, the order in which the high bits already lie.
fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_part(block, part);
    let a = unpack4xU8(loaded.codes.x);
    let b = unpack4xU8(loaded.codes.y);
    let low = trade_bits(vec2u(pack4xU8(vec4u(a.xz, b.xz)), pack4xU8(vec4u(a.yw, b.yw))), 4u, 0x0f0f0f0fu);
    let high = loaded.codes.z;
    let codes = vec4u(
        choose_bits(0x33333333u, low.x, high << 2u),
        choose_bits(0x33333333u, low.x >> 2u, high << 1u),
        choose_bits(0x33333333u, low.y, high),
        choose_bits(0x33333333u, low.y >> 2u, high >> 1u),
    );
    return unit_of(codes, vec4u(), vec2f(loaded.scale));
}

fn levels(unit: Unit, quad: u32) -> vec4f {
    let w = unit.words;
    return vec4f(look_up(w[0], 4u * quad), look_up(w[1], 4u * quad), look_up(w[2], 4u * quad), look_up(w[3], 4u * quad));
}
#else
#include "rounding.wgsl"

// The levels are not integers, but they are odd about the middle code. So each is exactly a weighted sum
// of four bits, the code's three and their parity, and a run's product is four integer products.
const PER_LOW = (M.y + M.w - M.x - M.z) / 2.0;
const PER_MIDDLE = (M.z + M.w - M.x - M.y) / 2.0;
const PER_HIGH = (M.x + M.y + M.z + M.w) / 2.0;
const PER_PARITY = (M.x + M.w - M.y - M.z) / 2.0;

// A 2-bit stream of parity and high bit, to go with 16 weights' stream of low bits.
fn parity_and_high(low: u32, high: u32) -> u32 {
    var spread = (high | (high << 8u)) & 0x00ff00ffu;
    spread = (spread | (spread << 4u)) & 0x0f0f0f0fu;
    spread = (spread | (spread << 2u)) & 0x33333333u;
    spread = (spread | (spread << 1u)) & 0x55555555u;
    return spread * 2u + ((low ^ (low >> 1u) ^ spread) & 0x55555555u);
}

// The first two words of each run are its two streams.
fn decode(block: u32, part: u32) -> Unit {
    let loaded = load_part(block, part);
    let codes = loaded.codes;
    let first = vec4u(codes.x, parity_and_high(codes.x, codes.z & 0xffffu), 0u, 0u);
    let second = vec4u(codes.y, parity_and_high(codes.y, codes.z >> 16u), 0u, 0u);
    return unit_of(first, second, vec2f(loaded.scale));
}

// For the pass that rounds the inputs: word `i` gets input `i` of every quad.
fn arrange_inputs(codes: vec4u) -> vec4u {
    return vec4u(pack4xU8(codes), pack4xU8(codes >> vec4u(8u)), pack4xU8(codes >> vec4u(16u)), pack4xU8(codes >> vec4u(24u)));
}

// Field `i` of every byte times input `i` of every quad: for each stream, the whole fields and their low
// bits. Odd fields are masked where they lie, which makes their products four times too large.
fn field_products(streams: vec2u, inputs: vec4u, i: u32) -> vec4i {
    let masks = vec4u(0x03030303u, 0x01010101u, 0x03030303u, 0x01010101u) << vec4u(i % 2u * 2u);
    let fields = (streams.xxyy >> vec4u(i / 2u * 4u)) & masks;
    let x = inputs[i];
    return vec4i(dot4I8Packed(fields.x, x), dot4I8Packed(fields.y, x), dot4I8Packed(fields.z, x), dot4I8Packed(fields.w, x));
}

fn run_product(streams: vec4u, run: RoundedRun) -> f32 {
    let even = field_products(streams.xy, run.codes, 0u) + field_products(streams.xy, run.codes, 2u);
    let sums = vec4f(even * 4 + field_products(streams.xy, run.codes, 1u) + field_products(streams.xy, run.codes, 3u));
    let weights = vec4f(PER_MIDDLE / 2.0, PER_LOW - PER_MIDDLE / 2.0, PER_HIGH / 2.0, PER_PARITY - PER_HIGH / 2.0);
    return (dot(sums, weights / 4.0) - M.w * f32(run.totals.sum)) * run.totals.step;
}
#endif

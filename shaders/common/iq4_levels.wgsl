// The levels of iq4_nl and iq4_xs. They are signed bytes, so they serve as integer codes:
//
//     -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113
//
// WGSL has no byte shuffle, so one bit of all 32 levels is worked out at a time. A table is about as fast, and is limited by
// workgroup memory and not by arithmetic, so with int8 activations every other row uses one.

#pragma once
#define INTEGER_CODES
#define SIGNED
#include "fields.wgsl"

const ZERO = 0;

// Bit c of word k is bit k of level c.
const LOW_BITS = vec4u(0xf73du, 0x08d8u, 0x3abcu, 0x467eu);
// A level's high nibble is its code less 8, and one less again for these codes.
const ONE_LESS = 0x7e00u;

// Bit k of nibble n of word j trades places with bit j of nibble n of word k.
fn transpose_nibbles(words: vec4u) -> vec4u {
    let a = trade_bits(words.xy, 1u, 0x55555555u);
    let b = trade_bits(words.zw, 1u, 0x55555555u);
    return vec4u(trade_bits(vec2u(a.x, b.x), 2u, 0x33333333u), trade_bits(vec2u(a.y, b.y), 2u, 0x33333333u)).xzyw;
}

// In each of 32 places, the bit of `table` that the planes' bits there count to.
fn of_one_plane(table: u32, planes: vec4u) -> u32 {
    return choose_bits(planes.x, 0u - ((table >> 1u) & 1u), 0u - (table & 1u));
}

fn of_three_planes(table: u32, planes: vec4u) -> u32 {
    let low = choose_bits(planes.y, of_one_plane(table >> 2u, planes), of_one_plane(table, planes));
    let high = choose_bits(planes.y, of_one_plane(table >> 6u, planes), of_one_plane(table >> 4u, planes));
    return choose_bits(planes.z, high, low);
}

fn of_planes(table: u32, planes: vec4u) -> u32 {
    return choose_bits(planes.w, of_three_planes(table >> 8u, planes), of_three_planes(table, planes));
}

#ifdef INT8
#define TABLE

alias Level = u32;
// As bytes.
const LEVELS = array<Level, 16>(129, 152, 173, 191, 207, 221, 234, 246, 1, 13, 25, 38, 53, 69, 89, 113);

// The levels of the nibbles at bit `start` of each byte.
fn word_by_table(nibbles: u32, start: u32) -> u32 {
    let found = look_up_four(nibbles, start, 8u);
    return ((found.w * 256u + found.z) * 256u + found.y) * 256u + found.x;
}

fn run_by_table(n: vec4u, start: u32) -> vec4u {
    return vec4u(word_by_table(n.x, start), word_by_table(n.y, start), word_by_table(n.z, start), word_by_table(n.w, start));
}
#endif

fn unit_of_nibbles(nibbles: vec4u, scale: f32) -> Unit {
#ifdef INT8
    if is_even_row {
        return unit_of(run_by_table(nibbles, 0u), run_by_table(nibbles, 4u), vec2f(scale));
    }
#endif
    let p = transpose_nibbles(nibbles);
    let low = transpose_nibbles(vec4u(of_planes(LOW_BITS.x, p), of_planes(LOW_BITS.y, p), of_planes(LOW_BITS.z, p), of_planes(LOW_BITS.w, p)));
    let one_less = (vec4u(of_planes(ONE_LESS, p)) >> vec4u(0u, 1u, 2u, 3u)) & vec4u(0x11111111u);
    let high = (nibbles ^ vec4u(0x88888888u)) - one_less;
    let a = trade_bits(vec2u(low.x, high.x), 4u, 0x0f0f0f0fu);
    let b = trade_bits(vec2u(low.y, high.y), 4u, 0x0f0f0f0fu);
    let c = trade_bits(vec2u(low.z, high.z), 4u, 0x0f0f0f0fu);
    let d = trade_bits(vec2u(low.w, high.w), 4u, 0x0f0f0f0fu);
    return unit_of(vec4u(a.x, b.x, c.x, d.x), vec4u(a.y, b.y, c.y, d.y), vec2f(scale));
}

// Cutting codes out of four words at a time, leaving one code in each byte.

#pragma once

// `width` bits of every byte, from bit `start` up.
fn field(bytes: vec4u, start: u32, width: u32) -> vec4u {
    return (bytes >> vec4u(start)) & vec4u(((1u << width) - 1u) * 0x01010101u);
}

fn choose_bits(mask: u32, where_set: u32, elsewhere: u32) -> u32 {
    return (where_set & mask) | (elsewhere & ~mask);
}

// The bits of `pair.y` under `mask` trade places with those of `pair.x` that are `distance` higher.
fn trade_bits(pair: vec2u, distance: u32, mask: u32) -> vec2u {
    return vec2u(choose_bits(mask, pair.x, pair.y << distance), choose_bits(mask, pair.x >> distance, pair.y));
}

// The low 16 bits of a 1-bit stream, one to a byte.
fn spread_bits(bits: u32) -> vec4u {
    let nibbles = (vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    return (nibbles * 0x00204081u) & vec4u(0x01010101u);
}

// Byte 0 and byte 1, as floats.
fn byte_pair(word: u32) -> vec2f {
    return vec2f(vec2u(word, word >> 8u) & vec2u(0xffu));
}

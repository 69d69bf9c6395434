// Rope's pairs: neighbours with PAIRS_NEIGHBOURS, and otherwise the values half the rotated width apart.

#pragma once

// Their places in a head in which so many pairs turn.
fn rope_pair(pair: u32, pairs: u32) -> vec2u {
#ifdef PAIRS_NEIGHBOURS
    return 2u * pair + vec2u(0u, 1u);
#else
    return pair + vec2u(0u, pairs);
#endif
}

// `by` is a sine and a cosine.
fn turn(values: vec2f, by: vec2f) -> vec2f {
    return vec2f(values.x * by.y - values.y * by.x, values.x * by.x + values.y * by.y);
}

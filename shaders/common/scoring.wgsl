// Which keys a token sees, and how their products with its query become scores.

#pragma once
#include "chunks.wgsl"
#include "loads.wgsl"

// For each token, the number of keys up to the last that it may see.
@group(0) @binding(9) var<storage, read> indices: array<u32>;
// Pairs of f16, [token][key].
@group(0) @binding(11) var<storage, read> mask: array<u32>;

// Without it there is no soft cap and no mask, and the code is far shorter.
#ifdef ADJUSTED
const IS_ADJUSTED = true;
#else
const IS_ADJUSTED = false;
#endif

// The first, and the one after the last.
fn seen_keys(token: u32) -> vec2u {
    let end = indices[token];
    return vec2u(max(end - min(end, params.window), (end - 1u) / params.period * params.period), end);
}

// Of scaled products with these keys.
fn adjusted(products: vec4f, token: u32, keys: vec4u) -> vec4f {
    var scores = products;
    if IS_ADJUSTED && params.softcap > 0.0 {
        // Some drivers' tanh overflows, and from 10 up it is 1 in an f32.
        scores = params.softcap * tanh(clamp(scores / params.softcap, vec4f(-10.0), vec4f(10.0)));
    }
    if IS_ADJUSTED && params.has_mask != 0u {
        #unroll
        for (var i = 0u; i < 4u; i++) {
            let at = token * params.rows + keys[i];
            let bits = (mask[at / 2u] >> (at % 2u * 16u)) & 0xffffu;
            scores[i] = select(scores[i] + two_halves(bits).x, HIDDEN, bits == 0xfc00u);
        }
    }
    return scores;
}

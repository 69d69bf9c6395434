// q4_polar: f16 `d`, 64 bytes of 4-bit codes, 16 for QJL. A block is `H(levels) * d / 128`.

#pragma once
#define TABLE
#define ROTATED

// The magnitudes of the levels.
const INNER = vec4f(0.1317577823, 0.3978971029, 0.6723921169, 0.9626409783);
const OUTER = vec4f(1.279739752, 1.643041510, 2.093562707, 2.754354807);

const NORMALISER = 1.0 / 128.0;
const FLIPS_BEFORE = vec4u();
const FLIPS_AFTER = vec4u();

#ifndef INT8
alias Level = f32;
const LEVELS = array<Level, 16>(
    -OUTER.w, -OUTER.z, -OUTER.y, -OUTER.x, -INNER.w, -INNER.z, -INNER.y, -INNER.x,
    INNER.x, INNER.y, INNER.z, INNER.w, OUTER.x, OUTER.y, OUTER.z, OUTER.w,
);

fn centroids(unit: Unit, quad: u32) -> vec4f {
    return look_up_four(unit.words[quad / 4u * 4u + quad / 2u % 2u], quad % 2u * 16u, 4u);
}
#endif

// The first two words of each run are its nibbles.
fn decode_codes(block: u32, part: u32) -> Unit {
    let nibbles = load16(block + 2u + 16u * part);
    return unit_of(vec4u(nibbles.xy, 0u, 0u), vec4u(nibbles.zw, 0u, 0u), vec2f(load_half(block)));
}

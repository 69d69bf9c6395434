// The IQ1 formats. Levels are in eighths: -8, 0 or 8, and then one more or one less.

#pragma once
#include "codebook.wgsl"

alias Point = u32;
const POINTS = 2048u;
const ZERO = 9;

// Two points, each of which is moved down if its `down` is 1.
fn two_points(indices: vec2u, down: vec2u) -> vec4u {
    let points = vec2u(point(indices.x), point(indices.y));
    let shifts = 0x02020202u - down * 0x02020202u;
    return ((points.xxyy >> vec4u(0u, 2u, 0u, 2u)) & vec4u(0x18181818u)) | shifts.xxyy;
}

fn unit_of_points(indices: vec4u, down: vec4u, d: f32, steps: vec2u) -> Unit {
    let scale = d * 0.125 * vec2f(2u * (steps & vec2u(7u)) + 1u);
    return unit_of(two_points(indices.xy, down.xy), two_points(indices.zw, down.zw), scale);
}

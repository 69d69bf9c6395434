// The rotation of a block of up to 128 values by neighbouring threads, each with a quad: signs, a
// Hadamard transform, NORMALISER, and signs again. Every thread of the workgroup must take part.

#pragma once

var<workgroup> exchange: array<vec4f, THREADS>;

// Negates the values whose bits are set in a 128-bit mask.
fn flip(values: vec4f, mask: vec4u, thread: u32) -> vec4f {
    let bits = mask[thread % 32u / 8u] >> (thread % 8u * 4u);
    return select(values, -values, (vec4u(bits) & vec4u(1u, 2u, 4u, 8u)) != vec4u());
}

fn transform(quad: vec4f, thread: u32, before: vec4u, after: vec4u) -> vec4f {
    var v = flip(quad, before, thread);
    v = vec4f(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
    v = vec4f(v.xy + v.zw, v.xy - v.zw);
    for (var distance = 1u; distance < BLOCK_WEIGHTS / 4u; distance *= 2u) {
        exchange[thread] = v;
        workgroupBarrier();
        v = exchange[thread ^ distance] + select(v, -v, (thread & distance) != 0u);
        workgroupBarrier();
    }
    return flip(v * NORMALISER, after, thread);
}

// An input, into the domain where it can meet the levels directly.
fn rotate(quad: vec4f, thread: u32) -> vec4f {
    return transform(quad, thread, FLIPS_BEFORE, FLIPS_AFTER);
}

// The transpose of that: scaled levels, into weights.
fn rotate_back(quad: vec4f, thread: u32) -> vec4f {
    return transform(quad, thread, FLIPS_AFTER, FLIPS_BEFORE);
}

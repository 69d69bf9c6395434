// Rounding a run of 16 activations to int8, with a step of its own.

#pragma once

struct StepAndSum {
    step: f32,
    // Of the 16 codes.
    sum: i32,
}

struct RoundedRun {
    codes: vec4u,
    totals: StepAndSum,
}

// Adding 1.5 * 2^23 leaves the nearest integer in a float's low byte, and is faster than converting.
fn round_quad(quad: vec4f, inverse: f32) -> u32 {
    return pack4xU8(bitcast<vec4u>(fma(quad, vec4f(inverse), vec4f(0x1.8p23f))));
}

fn round_run(a: vec4f, b: vec4f, c: vec4f, d: vec4f) -> RoundedRun {
    let peaks = max(max(abs(a), abs(b)), max(abs(c), abs(d)));
    let step = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 1e-30) * (1.0 / 127.0);
    let inverse = 1.0 / step;
    let codes = vec4u(round_quad(a, inverse), round_quad(b, inverse), round_quad(c, inverse), round_quad(d, inverse));
    var sum = 0;
    #unroll
    for (var k = 0u; k < 4u; k++) {
        sum += dot4I8Packed(codes[k], 0x01010101u);
    }
    return RoundedRun(codes, StepAndSum(step, sum));
}

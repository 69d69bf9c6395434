// A unit's worth of activations rounded to int8, and its product with a unit.

#pragma once
#include "rounding.wgsl"

#ifdef ROUND_IN_PLACE
// Each thread rounds what it needs. That repeats work, and saves a dispatch.
@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;

// Neighbouring threads' runs are 64 or 128 bytes apart, so reading them in step would hit the same few
// banks. Each thread takes its quads in another order, and puts the four words of codes back after.
fn load_run(quad: u32, u: u32) -> RoundedRun {
    let turn = u / 2u % 4u;
    let order = quad + (vec4u(0u, 1u, 2u, 3u) ^ vec4u(turn));
    var run = round_run(inputs[order.x], inputs[order.y], inputs[order.z], inputs[order.w]);
    run.codes = select(run.codes, run.codes.yxwz, (turn & 1u) != 0u);
    run.codes = select(run.codes, run.codes.zwxy, (turn & 2u) != 0u);
    return run;
}
#else
@group(0) @binding(5) var<storage, read> rounded_codes: array<vec4u>;
@group(0) @binding(6) var<storage, read> rounded_steps: array<StepAndSum>;

fn load_run(quad: u32, u: u32) -> RoundedRun {
    return RoundedRun(rounded_codes[quad / 4u], rounded_steps[quad / 4u]);
}
#endif

struct Input {
    first: RoundedRun,
    second: RoundedRun,
}

fn load_input(token: u32, u: u32) -> Input {
    let starts = token * params.input_stride + runs_of(u);
    return Input(load_run(starts.x, u), load_run(starts.y, u));
}

#ifdef INTEGER_CODES
// The sum of `level * input` over a run. A format with INT8_PRODUCT has its own.
fn run_product(codes: vec4u, run: RoundedRun) -> f32 {
    var sum = -ZERO * run.totals.sum;
    #unroll
    for (var k = 0u; k < 4u; k++) {
        sum += dot4I8Packed(codes[k], run.codes[k]);
    }
    return f32(sum) * run.totals.step;
}
#endif

fn add_product(sum: f32, unit: Unit, input: Input) -> f32 {
    let w = unit.words;
    let runs = vec2f(
        run_product(vec4u(w[0], w[1], w[2], w[3]), input.first),
        run_product(vec4u(w[4], w[5], w[6], w[7]), input.second),
    );
    let sums = vec2f(
        f32(input.first.totals.sum) * input.first.totals.step,
        f32(input.second.totals.sum) * input.second.totals.step,
    );
    return add_runs(sum, unit, runs, sums);
}

// Adds to each sum the dot product of a run of one matrix with the same run of another. The matrices have any strides.

#include "grid.wgsl"

struct Params {
    count: u32,
    // Of a run, and how many runs a column has.
    length: u32,
    runs: u32,
    left_start: u32,
    left_down: u32,
    left_across: u32,
    right_start: u32,
    right_down: u32,
    right_across: u32,
    first_sum: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> left: array<f32>;
@group(0) @binding(2) var<storage, read> right: array<f32>;
@group(0) @binding(3) var<storage, read_write> sums: array<f32>;

// So many threads share a run.
const SLICES = 32u;
const RUNS = THREADS / SLICES;

var<workgroup> parts: array<array<f32, SLICES + 1u>, RUNS>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    // A run and a slice, such that neighbours read neighbouring memory.
    let own = select(vec2u(at.thread % RUNS, at.thread / RUNS), vec2u(at.thread / SLICES, at.thread % SLICES), params.left_down == 1u);
    let run = min(group_of(at) * RUNS + own.x, params.count - 1u);
    let down = vec2u(params.left_down, params.right_down);
    let across = vec2u(params.left_across, params.right_across);
    let starts = vec2u(params.left_start, params.right_start) + run / params.runs * across + run % params.runs * params.length * down;
    var sum = 0.0;
    for (var first = own.y; first < params.length; first += 8u * SLICES) {
        #unroll
        for (var i = 0u; i < 8u; i++) {
            let place = starts + min(first + i * SLICES, params.length - 1u) * down;
            sum += select(0.0, left[place.x] * right[place.y], first + i * SLICES < params.length);
        }
    }
    parts[own.x][own.y] = sum;
    workgroupBarrier();
    if at.thread < RUNS && group_of(at) * RUNS + at.thread < params.count {
        var total = 0.0;
        for (var i = 0u; i < SLICES; i++) {
            total += parts[at.thread][i];
        }
        sums[params.first_sum + group_of(at) * RUNS + at.thread] += total;
    }
}

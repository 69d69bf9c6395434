// Error feedback over one strip of a matrix's columns, from the last to the first, a run of eight at a time. A workgroup takes a
// line: a row of the matrix under one fit of its scales. Each thread keeps four columns' terms of the loss, and all threads round
// each run alike. src/round/feedback/ has the method.
//
// The codes are of one weight each, with EVEN_LEVELS or LISTED_LEVELS, or else points of COORDINATES, with signs or shifts.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    lines: u32,
    rows: u32,
    row_length: u32,
    // Of the strip, in the factor's order.
    start: u32,
    width: u32,
    // The levels, or the points.
    count: u32,
}

struct Column {
    // In the matrix's own order.
    place: u32,
    pivot: f32,
    // Of an error there, to a search of points.
    cost: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> columns: array<Column>;
// For each column of the strip, what its error adds to the terms of them all.
@group(0) @binding(2) var<storage, read> coefficients: array<vec4f>;
@group(0) @binding(3) var<storage, read> weights: array<f32>;
// For each 16 weights of a line, a scale, and an offset or a shift.
@group(0) @binding(4) var<storage, read> scales: array<vec2f>;
@group(0) @binding(5) var<storage, read> levels: array<f32>;
// For each line, the errors of the strips so far times the factor.
@group(0) @binding(6) var<storage, read> compensation: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> errors: array<vec4f>;
// For each line, two words for each run, and then the bits of its loss.
@group(0) @binding(8) var<storage, read_write> results: array<u32>;

alias Run = array<f32, 8>;

struct Rounded {
    errors: Run,
    codes: vec2u,
}

var<workgroup> terms: array<vec4f, THREADS>;
var<workgroup> strip_weights: array<f32, 4u * THREADS>;
var<workgroup> strip_scales: array<vec2f, 4u * THREADS>;

// For two columns of a run.
fn coefficient(run: u32, done: u32, later: u32) -> f32 {
    return coefficients[(8u * run + done) * (params.width / 4u) + 2u * run + later / 4u][later % 4u];
}

#if defined(EVEN_LEVELS) || defined(LISTED_LEVELS)
// Its rank, and itself.
fn nearest_level(steps: f32) -> vec2f {
#ifdef EVEN_LEVELS
    return vec2f(round(clamp(steps, 0.0, f32(params.count - 1u))));
#else
    var nearest = vec2f();
    for (var rank = 1u; rank < params.count; rank++) {
        nearest = select(nearest, vec2f(f32(rank), levels[rank]), 2.0 * steps > levels[rank - 1u] + levels[rank]);
    }
    return nearest;
#endif
}

// The codes are a byte for each weight: its level's rank.
fn round_run(run: u32, so_far: Run, thread: u32) -> Rounded {
    var rounded: Rounded;
    #unroll
    for (var back = 0u; back < 8u; back++) {
        let j = 7u - back;
        var aim = strip_weights[8u * run + j] + so_far[j];
        #unroll
        for (var i = 0u; i < 8u; i++) {
            if i > j { aim += coefficient(run, i, j) * rounded.errors[i]; }
        }
        let line = strip_scales[8u * run + j];
        let level = nearest_level((aim - line.y) * select(0.0, 1.0 / line.x, abs(line.x) > 1.2e-38));
        rounded.errors[j] = strip_weights[8u * run + j] - (line.x * level.y + line.y);
        rounded.codes[j / 4u] |= u32(level.x) << (j % 4u * 8u);
    }
    return rounded;
}
#else
// For each point of each run: the leading bits of the least error, over the candidate that has it.
var<workgroup> best: array<atomic<u32>, THREADS>;
const CANDIDATE_MASK = 0xfffu;

#ifdef SHIFT_EACH_RUN
const SHIFTS = 2u;
#else
const SHIFTS = 1u;
#endif

// Candidates past the last point have the opposite shift.
fn shift_of(candidate: u32, line: vec2f) -> f32 {
    return select(line.y, -line.y, candidate >= params.count);
}

fn coordinate(candidate: u32, i: u32, line: vec2f) -> f32 {
    let point = select(candidate, candidate - params.count, candidate >= params.count);
    return line.x * (levels[point * COORDINATES + i] + shift_of(candidate, line));
}

// The codes are the points' indices, in half a word each, and the signs.
fn round_run(run: u32, so_far: Run, thread: u32) -> Rounded {
    var offsets = so_far;
    var aims: Run;
    var costs: Run;
    #unroll
    for (var back = 0u; back < 8u; back++) {
        let j = 7u - back;
        #unroll
        for (var i = 0u; i < 8u; i++) {
            if i > j { offsets[j] -= coefficient(run, i, j) * offsets[i]; }
        }
        aims[j] = strip_weights[8u * run + j] + offsets[j];
        costs[j] = columns[params.start + 8u * run + j].cost;
    }

    var minuses = 0u;
#if defined(FREE_SIGNS) || defined(EVEN_SIGNS)
    var cheapest = 0xffffffffu;
    #unroll
    for (var j = 0u; j < 8u; j++) {
        minuses |= u32(aims[j] < 0.0) << j;
        cheapest = min(cheapest, (bitcast<u32>(abs(aims[j]) * costs[j]) & ~7u) | j);
    }
#ifdef EVEN_SIGNS
    minuses ^= (countOneBits(minuses) & 1u) << (cheapest & 7u);
#endif
#endif
    var signs: Run;
    #unroll
    for (var j = 0u; j < 8u; j++) {
        signs[j] = select(1.0, -1.0, ((minuses >> j) & 1u) != 0u);
    }

    let line = strip_scales[8u * run];
    #unroll
    for (var point = 0u; point < RUN_POINTS; point++) {
        var least = 0xffffffffu;
        for (var candidate = thread; candidate < SHIFTS * params.count; candidate += THREADS) {
            var error = 0.0;
            #unroll
            for (var i = 0u; i < COORDINATES; i++) {
                let j = point * COORDINATES + i;
                let miss = signs[j] * aims[j] - coordinate(candidate, i, line);
                error += costs[j] * miss * miss;
            }
            least = min(least, (bitcast<u32>(error) & ~CANDIDATE_MASK) | candidate);
        }
        atomicMin(&best[2u * run + point], least);
    }
    workgroupBarrier();

    var rounded: Rounded;
    #unroll
    for (var point = 0u; point < RUN_POINTS; point++) {
        let candidate = atomicLoad(&best[2u * run + point]) & CANDIDATE_MASK;
        #unroll
        for (var i = 0u; i < COORDINATES; i++) {
            let j = point * COORDINATES + i;
            rounded.errors[j] = strip_weights[8u * run + j] - signs[j] * coordinate(candidate, i, line);
        }
        rounded.codes |= vec2u((candidate % params.count) << (16u * point), minuses | u32(shift_of(candidate, line) < 0.0));
    }
    return rounded;
}
#endif

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let line = group_of(at);
    if line >= params.lines { return; }
    // Threads past the strip's end repeat its last four columns, and keep nothing.
    let quad = min(at.thread, params.width / 4u - 1u);
    var pivots = vec4f();
    #unroll
    for (var i = 0u; i < 4u; i++) {
        let column = columns[params.start + 4u * quad + i];
        pivots[i] = column.pivot;
        strip_weights[4u * at.thread + i] = weights[line % params.rows * params.row_length + column.place];
        strip_scales[4u * at.thread + i] = scales[(line * params.row_length + column.place) / 16u];
    }
#if !defined(EVEN_LEVELS) && !defined(LISTED_LEVELS)
    atomicStore(&best[at.thread], 0xffffffffu);
#endif
    var own_terms = compensation[(line * params.row_length + params.start) / 4u + quad] * inverseSqrt(pivots);
    let line_results = line * (params.row_length / 4u + 1u);

    for (var left = params.width / 8u; left > 0u; left--) {
        let run = left - 1u;
        let owns_run = at.thread / 2u == run;
        if owns_run {
            terms[at.thread] = own_terms;
        }
        var effects: array<vec4f, 8>;
        #unroll
        for (var i = 0u; i < 8u; i++) {
            effects[i] = coefficients[(8u * run + i) * (params.width / 4u) + quad];
        }
        workgroupBarrier();
        let low = terms[2u * run];
        let high = terms[2u * run + 1u];
        let rounded = round_run(run, Run(low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w), at.thread);
        #unroll
        for (var i = 0u; i < 8u; i++) {
            own_terms += effects[i] * rounded.errors[i];
        }
        if owns_run {
            let e = rounded.errors;
            let is_high = at.thread % 2u == 1u;
            errors[line * (params.width / 4u) + quad] = select(vec4f(e[0], e[1], e[2], e[3]), vec4f(e[4], e[5], e[6], e[7]), is_high);
            results[line_results + params.start / 4u + quad] = select(rounded.codes.x, rounded.codes.y, is_high);
        }
    }

    let loss = workgroup_sum(select(0.0, dot(pivots * own_terms, own_terms), quad == at.thread), at.thread);
    if at.thread == 0u {
        let place = line_results + params.row_length / 4u;
        results[place] = bitcast<u32>(bitcast<f32>(results[place]) + loss);
    }
}

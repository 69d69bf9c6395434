// Makes an operand of matmul from a matrix with any strides: its lines end to end, each padded with zeros.
//
// With SQUARES, which has each line's sum of them, a line is divided by the power of two that brings its norm to about 2^14, and
// is stored as f16.

#include "grid.wgsl"

struct Params {
    lines: u32,
    length: u32,
    padded_quads: u32,
    start: u32,
    step_along: u32,
    step_across: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read> squares: array<f32>;
@group(0) @binding(3) var<storage, read_write> divisors: array<f32>;
#ifdef SQUARES
@group(0) @binding(4) var<storage, read_write> outputs: array<vec2u>;
#else
@group(0) @binding(4) var<storage, read_write> outputs: array<vec4f>;
#endif

const SIDE = 32u;

var<workgroup> tile: array<array<f32, SIDE + 1u>, SIDE>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let along = (4u * params.padded_quads + SIDE - 1u) / SIDE;
    let corner = SIDE * vec2u(group_of(at) / along, group_of(at) % along);
    #unroll
    for (var i = 0u; i < 4u; i++) {
        // A line and a place in it, such that neighbours read neighbouring memory.
        let slot = vec2u((i * THREADS + at.thread) / SIDE, at.thread % SIDE);
        let own = select(slot.yx, slot, params.step_along == 1u);
        let place = min(corner + own, vec2u(params.lines, params.length) - 1u);
        let value = inputs[params.start + place.x * params.step_across + place.y * params.step_along];
        tile[own.x][own.y] = select(0.0, value, corner.y + own.y < params.length);
    }
    workgroupBarrier();

    let own = vec2u(at.thread / 8u, at.thread % 8u * 4u);
    let line = corner.x + own.x;
    let quad = (corner.y + own.y) / 4u;
    if line >= params.lines || quad >= params.padded_quads { return; }
    let values = vec4f(tile[own.x][own.y], tile[own.x][own.y + 1u], tile[own.x][own.y + 2u], tile[own.x][own.y + 3u]);
#ifdef SQUARES
    let divisor = bitcast<f32>(bitcast<u32>(sqrt(max(squares[line], 1e-36))) & 0x7f800000u) / 16384.0;
    outputs[line * params.padded_quads + quad] = vec2u(pack2x16float(values.xy / divisor), pack2x16float(values.zw / divisor));
    if quad == 0u {
        divisors[line] = divisor;
    }
#else
    outputs[line * params.padded_quads + quad] = values;
#endif
}

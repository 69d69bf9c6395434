// The arithmetic of attention.wgsl within one thread: in f32 or, with HALF_SUMS, in pairs of f16. That halves the multiplications
// and the registers, and so twice as many workgroups run at once.

#pragma once
#include "product.wgsl"

#ifdef HALF_SUMS
enable f16;

alias Sum = f16;
// Queries and values are counted in this unit, so that a thread's sums of a few dozen do not overflow.
const SUM_UNIT = 32.0;
alias Query = array<vec4<f16>, QUADS>;

fn load_query(line: u32, u: u32) -> Query {
    let input = load_input(line, u);
    var query: Query;
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        query[k] = vec4<f16>(input.quads[k]);
    }
    return query;
}

fn products(unit: Unit, queries: array<Query, TOKENS>) -> vec4f {
    var sums: array<vec2<f16>, TOKENS>;
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        let quad = sum_levels(unit, k);
        #unroll
        for (var h = 0u; h < TOKENS; h++) {
            sums[h] = fma(quad.zw, queries[h][k].zw, fma(quad.xy, queries[h][k].xy, sums[h]));
        }
    }
    var all = vec4f();
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        all[h] = f32(sums[h].x + sums[h].y);
    }
    return all * (unit.scale.x * (params.scale * SUM_UNIT));
}
#else
alias Sum = f32;
const SUM_UNIT = 1.0;
alias Query = Input;

fn load_query(line: u32, u: u32) -> Query {
    var query = load_input(line, u);
    // Scaled here, they stay in registers. Left as they were loaded, they are loaded again for every batch.
    query.sums *= params.scale;
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        query.quads[k] *= params.scale;
    }
    return query;
}

fn products(unit: Unit, queries: array<Query, TOKENS>) -> vec4f {
    var all = vec4f();
    #unroll
    for (var h = 0u; h < TOKENS; h++) {
        all[h] = add_product(0.0, unit, queries[h]);
    }
    return all;
}
#endif

fn sum_levels(unit: Unit, quad: u32) -> vec4<Sum> {
#ifdef PAIRED_LEVELS
    return paired_levels(unit, quad);
#else
    return vec4<Sum>(levels(unit, quad));
#endif
}

// With the QJL correction off.

#define INT8_PRODUCT
#include "polar.wgsl"

fn decode(block: u32, part: u32) -> Unit {
    return decode_codes(block, part);
}

#ifndef INT8
fn levels(unit: Unit, quad: u32) -> vec4f {
    return centroids(unit, quad);
}
#else
#include "fields.wgsl"
#include "rounding.wgsl"

// The levels are not integers, so each is held as three signed digits in base 256. Two would be off by up to 3 in 10,000.
const STEPS = 2097152.0;
const BIAS = vec4i(0x808080);
const A = vec4u((vec4i(round(-OUTER.wzyx * STEPS)) + BIAS) ^ BIAS);
const B = vec4u((vec4i(round(-INNER.wzyx * STEPS)) + BIAS) ^ BIAS);
const C = vec4u((vec4i(round(INNER * STEPS)) + BIAS) ^ BIAS);
const D = vec4u((vec4i(round(OUTER * STEPS)) + BIAS) ^ BIAS);
alias Level = u32;
const LEVELS = array<Level, 16>(A.x, A.y, A.z, A.w, B.x, B.y, B.z, B.w, C.x, C.y, C.z, C.w, D.x, D.y, D.z, D.w);

fn arrange_inputs(codes: vec4u) -> vec4u {
    return codes;
}

fn run_product(nibbles: vec4u, run: RoundedRun) -> f32 {
    var sums = vec3i();
    #unroll
    for (var k = 0u; k < 4u; k++) {
        let found = look_up_four(nibbles[k / 2u], k % 2u * 16u, 4u);
        let near = trade_bits(found.xy, 8u, 0x00ff00ffu);
        let far = trade_bits(found.zw, 8u, 0x00ff00ffu);
        let outer = trade_bits(vec2u(near.x, far.x), 16u, 0xffffu);
        sums.x += dot4I8Packed(outer.x, run.codes[k]);
        sums.y += dot4I8Packed(near.y | (far.y << 16u), run.codes[k]);
        sums.z += dot4I8Packed(outer.y, run.codes[k]);
    }
    return fma(f32(256 * sums.z + sums.y), 256.0, f32(sums.x)) * (run.totals.step * (1.0 / STEPS));
}
#endif

#ifdef ENCODING
const ENCODING_GAIN = 1.0 / NORMALISER;

fn put_code(block: u32, index: u32, code: u32) {
    put(block + 2u, 4u * index, code);
}
#endif

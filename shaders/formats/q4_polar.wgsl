// With the QJL correction off.

#define INT8_PRODUCT
#import polar

fn decode(block: u32, part: u32) -> Unit {
    return decode_codes(block, part);
}

#if !INT8
fn levels(unit: Unit, quad: u32) -> vec4f {
    return centroids(unit, quad);
}
#else
#import rounding

// The levels are not integers, so each is held to 16 bits as two signed bytes, `256 * high + low`, at bits 0 and 16.
const STEPS = 11776.0;
const WHOLE = array(vec4i(round(-OUTER.wzyx * STEPS)), vec4i(round(-INNER.wzyx * STEPS)), vec4i(round(INNER * STEPS)), vec4i(round(OUTER * STEPS)));
const A = vec4u((((WHOLE[0] + 128) >> vec4u(8u)) & vec4i(255)) + (WHOLE[0] & vec4i(255)) * 65536);
const B = vec4u((((WHOLE[1] + 128) >> vec4u(8u)) & vec4i(255)) + (WHOLE[1] & vec4i(255)) * 65536);
const C = vec4u((((WHOLE[2] + 128) >> vec4u(8u)) & vec4i(255)) + (WHOLE[2] & vec4i(255)) * 65536);
const D = vec4u((((WHOLE[3] + 128) >> vec4u(8u)) & vec4i(255)) + (WHOLE[3] & vec4i(255)) * 65536);
alias Level = u32;
const LEVELS = array<Level, 16>(A.x, A.y, A.z, A.w, B.x, B.y, B.z, B.w, C.x, C.y, C.z, C.w, D.x, D.y, D.z, D.w);

fn arrange_inputs(codes: vec4u) -> vec4u {
    return codes;
}

fn run_product(nibbles: vec4u, run: RoundedRun) -> f32 {
    var sums = vec2i();
    #unroll
    for (var k = 0u; k < 4u; k++) {
        let found = look_up_four(nibbles[k / 2u], k % 2u * 16u, 4u);
        let pairs = found.xz + found.yw * 256u;
        sums.x += dot4I8Packed((pairs.x & 0xffffu) | (pairs.y << 16u), run.codes[k]);
        sums.y += dot4I8Packed((pairs.x >> 16u) | (pairs.y & 0xffff0000u), run.codes[k]);
    }
    return f32(256 * sums.x + sums.y) * (run.totals.step * (1.0 / STEPS));
}
#endif

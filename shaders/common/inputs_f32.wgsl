// A unit's worth of f32 activations, and its product with a unit.

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;

struct Input {
    quads: array<vec4f, QUADS>,
    sums: vec2f,
}

#if !INTEGER_CODES
#define DIRECT
#endif
#if SIGNED
#define DIRECT
#endif

#if DIRECT
const PRESCALE = 1.0;
const PENDING_ZERO = 0.0;

fn multiplicands(unit: Unit, quad: u32) -> vec4f {
    return levels(unit, quad);
}
#else
// Turning codes into floats is most of the work. So they are converted where they lie, too large or
// too small by a power of two that the inputs make up for, and ZERO is taken off the run's sum.
const PENDING_ZERO = f32(ZERO);

#if CODES_AS_HALVES
// Read as an f16, a byte is a subnormal: `code * 2^-24`. This conversion leaves the integer units free.
const PRESCALE = 0x1p24f;

fn multiplicands(unit: Unit, quad: u32) -> vec4f {
    let even = unpack2x16float(unit.words[quad] & 0x00ff00ffu);
    let odd = unpack2x16float((unit.words[quad] >> 8u) & 0x00ff00ffu);
    return vec4f(even.x, odd.x, even.y, odd.y);
}
#else
const PRESCALE = vec4f(1.0, 0x1p-8f, 0x1p-16f, 0x1p-24f);

fn multiplicands(unit: Unit, quad: u32) -> vec4f {
    return vec4f(vec4u(unit.words[quad]) & vec4u(0xffu, 0xff00u, 0xff0000u, 0xff000000u));
}
#endif
#endif

fn load_input(token: u32, u: u32) -> Input {
    let first = token * params.input_stride;
    var input: Input;
    #unroll
    for (var k = 0u; k < QUADS; k++) {
#if TRANSPOSED
        // An earlier pass left the same quad of every unit together, which reads 8 times as fast.
        let quad = inputs[first + k * params.units + u];
#else
        let quad = inputs[first + runs_of(u)[k / RUN] + k % RUN];
#endif
        input.quads[k] = quad * PRESCALE;
        input.sums[k / RUN] += (quad.x + quad.y) + (quad.z + quad.w);
    }
    return input;
}

fn add_product(sum: f32, unit: Unit, input: Input) -> f32 {
    var runs = vec2f();
    if PENDING_ZERO != 0.0 {
        runs = -PENDING_ZERO * input.sums;
    }
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        let w = multiplicands(unit, k);
        let x = input.quads[k];
        runs[k / RUN] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, runs[k / RUN]))));
    }
    return add_runs(sum, unit, runs, input.sums);
}

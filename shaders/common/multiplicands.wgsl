// A quad of levels is `multiplicands * PRESCALE - PENDING_ZERO`.

#pragma once
#ifndef INTEGER_CODES
#define DIRECT
#endif
#ifdef SIGNED
#define DIRECT
#endif

#ifdef DIRECT
const PRESCALE = 1.0;
const PENDING_ZERO = 0.0;

fn multiplicands(unit: Unit, quad: u32) -> vec4f {
    return levels(unit, quad);
}
#else
// Turning codes into floats is most of the work. So they are converted where they lie, too large or
// too small by a power of two that the inputs make up for, and ZERO is taken off the run's sum.
const PENDING_ZERO = f32(ZERO);

#ifdef CODES_AS_HALVES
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

// The weights themselves, in a format's rotated domain if it has one.
fn weights_of(unit: Unit, quad: u32) -> vec4f {
    let scale = unit.scale[quad / RUN] * unit.factor;
    let shift = -PENDING_ZERO * scale - unit.minimum[quad / RUN];
    return fma(multiplicands(unit, quad), vec4f(scale) * PRESCALE, vec4f(shift));
}

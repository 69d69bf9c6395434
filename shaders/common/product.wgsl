// `load_input` and `add_product`, for whichever activations the kernel is built for.

#pragma once
#include "unit.wgsl"
#ifdef INT8
#include "inputs_int8.wgsl"
#else
#include "inputs_f32.wgsl"
#endif

// Adds a unit's share, given each run's sum of `level * input` and sum of inputs.
fn add_runs(sum: f32, unit: Unit, products: vec2f, input_sums: vec2f) -> f32 {
    let scale = unit.scale * unit.factor;
    var total = fma(scale.y, products.y, fma(scale.x, products.x, sum));
#ifdef MINIMUM
    total = fma(-unit.minimum.y, input_sums.y, fma(-unit.minimum.x, input_sums.x, total));
#endif
    return total;
}

// Takes `taken` values from each run of `period`, from the one at `first` on. With IS_ADJOINT, it adds values to those places.

#include "grid.wgsl"

struct Params {
    // Of the values that are taken.
    count: u32,
    period: u32,
    first: u32,
    taken: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> inputs: array<f32>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let index = element_of(at);
    if index >= params.count { return; }
    let place = index / params.taken * params.period + params.first + index % params.taken;
#ifdef IS_ADJOINT
    outputs[place] += inputs[index];
#else
    outputs[index] = inputs[place];
#endif
}

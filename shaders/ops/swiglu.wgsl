// output[token][row] = silu(dot(gate row, input[token])) * dot(up row, input[token])

#include "row_results.wgsl"

fn silu(g: f32) -> f32 {
    // WGSL promises nothing once `exp` overflows, so it only ever sees what is not positive.
    let decay = exp(-abs(g));
    return g * select(decay, 1.0, g >= 0.0) / (1.0 + decay);
}

fn result(thread: u32) -> f32 {
    return silu(total(0u, thread)) * total(1u, thread);
}

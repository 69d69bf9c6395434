// output[token][row] = dot(row, input[token])

#include "row_results.wgsl"

fn result(thread: u32) -> f32 {
    return total(0u, thread);
}

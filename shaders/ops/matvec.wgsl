// output[token][row] = dot(row, input[token])

#import row_results

fn result(thread: u32) -> f32 {
    return total(0u, thread);
}

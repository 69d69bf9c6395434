// The core of matvec, swiglu and experts: a workgroup multiplies ROWS rows of each of MATRICES matrices by
// TOKENS inputs. A thread decodes each unit once for all tokens, and loads each input once for all rows.

#pragma once
#include "product.wgsl"

// For each matrix. SUMS counts them all.
const RESULTS = ROWS * TOKENS;

// The threads' sums are added up through workgroup memory, transposed so that every thread has work:
// first PARTS threads share each sum, then one finishes it. This needs nothing of subgroups.
const PARTS = min(1u << firstLeadingBit(THREADS / SUMS), 8u);
// The padding spreads the first stage's reads over all banks.
var<workgroup> shares: array<array<f32, THREADS + PARTS>, SUMS>;
var<workgroup> parts: array<f32, THREADS>;

fn sum_rows(weights: u32, first_row: u32, first_token: u32, thread: u32) {
    prepare_format(thread);
    var sums: array<f32, SUMS>;
    for (var u = thread; u < params.units; u += THREADS) {
        var units: array<array<Unit, ROWS>, MATRICES>;
        #unroll
        for (var m = 0u; m < MATRICES; m++) {
            #unroll
            for (var r = 0u; r < ROWS; r++) {
                // Rows past the end repeat the last, and are not written.
                let row = min(first_row + r, params.rows - 1u);
                is_even_row = r % 2u == 0u;
                units[m][r] = load_unit(weights + m * params.matrix_stride + row * params.row_stride, u);
            }
        }
        #unroll
        for (var t = 0u; t < TOKENS; t++) {
            let input = load_input(first_token + t, u);
            #unroll
            for (var m = 0u; m < MATRICES; m++) {
                #unroll
                for (var r = 0u; r < ROWS; r++) {
                    let s = m * RESULTS + t * ROWS + r;
                    sums[s] = add_product(sums[s], units[m][r], input);
                }
            }
        }
    }

    #unroll
    for (var s = 0u; s < SUMS; s++) {
        shares[s][thread] = sums[s];
    }
    workgroupBarrier();
    if thread < SUMS * PARTS {
        var part = 0.0;
        for (var i = 0u; i < THREADS; i += PARTS) {
            part += shares[thread / PARTS][i + thread % PARTS];
        }
        parts[thread] = part;
    }
    workgroupBarrier();
}

// After `sum_rows`. Result `t * ROWS + r` is that of token `t` and the group's row `r`.
fn total(matrix: u32, result: u32) -> f32 {
    var sum = 0.0;
    for (var p = 0u; p < PARTS; p++) {
        sum += parts[(matrix * RESULTS + result) * PARTS + p];
    }
    return sum;
}

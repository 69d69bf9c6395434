//! The kernels of `shaders/forward/`, which describe their fields. `verify` compares each with its twin on the CPU.

use super::pool::Buffer;
use super::typed::{Binding, THREADS, kernel};

/// As `product.wgsl` and `attend.wgsl` have them.
pub const PRODUCT_TILE: usize = 128;
const QUERIES_AT_ONCE: usize = 4;

/// As `dots.wgsl` and `pack_lines.wgsl` have them.
const RUNS_AT_ONCE: usize = THREADS / 32;
const PACKED_TILE: usize = 32;

const HEAD_THREADS: usize = 64;

fn per_element(count: usize) -> usize {
    count.div_ceil(THREADS)
}

kernel! {
    Zero in "zero" {
        params { count: usize }
        buffers { outputs: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.count)
    }
}

kernel! {
    CopyBlock in "copy_block" {
        params {
            rows: usize, columns: usize, input_start: usize, input_stride: usize, output_start: usize,
            output_stride: usize
        }
        buffers { inputs: &'a Buffer, outputs: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.rows * it.columns)
    }
}

kernel! {
    Add in "add" {
        params { count: usize, scale: f32 }
        buffers { inputs: &'a Buffer, sums: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.count)
    }
}

kernel! {
    Select in "select" {
        params { count: usize, period: usize, first: usize, taken: usize }
        buffers { inputs: &'a Buffer, outputs: &'a Buffer }
        flags { is_adjoint: bool }
        threads THREADS
        groups |it| per_element(it.count)
    }
}

kernel! {
    Scale in "scale" {
        params { rows: usize, columns: usize, factor_count: usize }
        buffers { factors: Binding<'a>, values: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.rows * it.columns)
    }
}

kernel! {
    MoveColumns in "move_columns" {
        params { rows: usize, columns: usize }
        buffers { places: &'a [[u32; 2]], weights: Option<&'a [f32]>, inputs: &'a Buffer, outputs: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.rows * it.columns)
    }
}

kernel! {
    FinishLinear in "finish_linear" {
        params {
            rows: usize, columns: usize, first_row: usize, first_bias: usize, output_stride: usize, weight_scale: f32,
            scale: f32
        }
        buffers { products: &'a Buffer, biases: Option<&'a Buffer>, divisors: Option<&'a Buffer>, outputs: &'a Buffer }
        flags { accumulates: bool }
        threads THREADS
        groups |it| per_element(it.rows * it.columns)
    }
}

kernel! {
    Rope in "rope" {
        params { rows: usize, columns: usize, head_width: usize, pairs: usize, chunk_length: usize }
        buffers { turns: &'a [[f32; 2]], heads: &'a Buffer }
        flags { pairs_neighbours: bool }
        threads THREADS
        groups |it| per_element(it.rows * it.columns)
    }
}

kernel! {
    Activate in "activate" {
        params { count: usize, cap: f32 }
        buffers { gates: Option<&'a Buffer>, values: &'a Buffer }
        flags { function: &'static str }
        threads THREADS
        groups |it| per_element(it.count)
    }
}

kernel! {
    RoundToInt8 in "round_to_int8" {
        params { quads: usize, block: usize }
        buffers { inputs: &'a Buffer, outputs: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.quads)
    }
}

kernel! {
    Dots in "dots" {
        params {
            count: usize, length: usize, runs: usize, left_start: usize, left_down: usize, left_across: usize,
            right_start: usize, right_down: usize, right_across: usize, first_sum: usize
        }
        buffers { left: &'a Buffer, right: &'a Buffer, sums: &'a Buffer }
        threads THREADS
        groups |it| it.count.div_ceil(RUNS_AT_ONCE)
    }
}

kernel! {
    PackLines in "pack_lines" {
        params { lines: usize, length: usize, padded_quads: usize, start: usize, step_along: usize, step_across: usize }
        buffers { inputs: &'a Buffer, squares: Option<&'a Buffer>, divisors: Option<&'a Buffer>, outputs: &'a Buffer }
        threads THREADS
        groups |it| it.lines.div_ceil(PACKED_TILE) * (4 * it.padded_quads).div_ceil(PACKED_TILE)
    }
}

kernel! {
    ActivateAdjoint in "activate_adjoint" {
        params { count: usize, cap: f32 }
        buffers { gradients: &'a Buffer, gates: Option<&'a Buffer>, values: &'a Buffer }
        flags { function: &'static str }
        threads THREADS
        groups |it| per_element(it.count)
    }
}

kernel! {
    Softmax in "softmax" {
        params { rows: usize, columns: usize, window: usize, ahead: usize, heads: usize }
        buffers { sinks: Option<&'a [f32]>, values: &'a Buffer, gradients: Option<&'a Buffer> }
        flags { is_attention: bool }
        threads (if it.is_attention { 32 } else { THREADS })
        groups |it| it.columns
    }
}

kernel! {
    DrawGradients in "draw_gradients" {
        params { rows: usize, columns: usize, seed: usize }
        buffers { values: &'a Buffer }
        threads THREADS
        groups |it| it.columns
    }
}

kernel! {
    SetScales in "set_scales" {
        params { halves: usize, block_halves: usize, block_scales: usize, first_scale: usize }
        buffers { roles: &'a [u32], scales: &'a Buffer, blocks: &'a Buffer, outputs: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.halves.div_ceil(2))
    }
}

impl SetScales<'_> {
    pub const KEPT: u32 = u32::MAX;
}

kernel! {
    RoundStrip in "round_strip" {
        params { lines: usize, rows: usize, row_length: usize, start: usize, width: usize, count: usize }
        buffers {
            columns: &'a Buffer, coefficients: &'a Buffer, weights: &'a Buffer, scales: &'a Buffer, levels: &'a Buffer,
            compensation: &'a Buffer, errors: &'a Buffer, results: &'a Buffer
        }
        flags { codes: &'static str }
        constants { coordinates: "COORDINATES", run_points: "RUN_POINTS" }
        threads 64
        groups |it| it.lines
    }
}

kernel! {
    Norm in "norm" {
        params { width: usize, runs: usize, epsilon: f32 }
        buffers { inputs: &'a Buffer, gains: &'a Buffer, biases: Option<&'a Buffer>, outputs: &'a Buffer }
        flags { subtracts_mean: bool, is_adjoint: bool }
        threads THREADS
        groups |it| it.runs
    }
}

kernel! {
    Product in "product" {
        params {
            rows: usize, columns: usize, depth: usize, scale: f32, left_start: usize, left_row_step: usize,
            left_depth_step: usize, right_start: usize, right_column_step: usize, right_depth_step: usize,
            sums_start: usize, sums_stride: usize, heads: usize, chunks: usize, left_head_step: usize, right_head_step: usize,
            sums_head_step: usize, left_chunk_step: usize, right_chunk_step: usize, sums_chunk_step: usize
        }
        buffers { left: &'a Buffer, right: &'a Buffer, sums: &'a Buffer }
        flags { triangle: Option<&'static str>, replaces: bool, is_short: bool }
        threads THREADS
        groups |it| it.rows.div_ceil(PRODUCT_TILE) * it.columns.div_ceil(PRODUCT_TILE) * it.heads * it.chunks
    }
}

kernel! {
    Attend in "attend" {
        params {
            heads: usize, key_heads: usize, chunks: usize, chunk_length: usize, window: usize, ahead: usize,
            earlier_keys: usize, chunk_step: usize, key_step: usize, scale: f32
        }
        buffers {
            queries: &'a Buffer, keys: &'a Buffer, values: &'a Buffer, sinks: Option<&'a [f32]>, outputs: &'a Buffer
        }
        constants { width: "WIDTH", value_width: "VALUE_WIDTH" }
        threads 64
        groups |it| it.heads * it.chunks * it.chunk_length.div_ceil(QUERIES_AT_ONCE)
    }
}

kernel! {
    Residual in "residual" {
        params { quads: usize, tokens: usize, scale: f32, stream_scale: f32, epsilon: f32 }
        buffers {
            updates: Option<&'a Buffer>, weights: Option<&'a Buffer>, gains: Option<&'a Buffer>, stream: &'a Buffer,
            normed: Option<&'a Buffer>
        }
        constants { count: "COUNT", quads_each: "QUADS_EACH" }
        threads THREADS
        groups |it| it.tokens
    }
}

impl Residual<'_> {
    pub fn quads_each(width: usize) -> usize {
        per_element(width / 4)
    }
}

kernel! {
    Bias in "bias" {
        params { rows: usize, lines: usize, first_row: usize, matrix_rows: usize }
        buffers { experts: Option<&'a Buffer>, scales: Option<&'a Buffer>, biases: Option<&'a Buffer>, values: &'a Buffer }
        threads THREADS
        groups |it| per_element(it.rows * it.lines)
    }
}

kernel! {
    PackHeads in "pack_heads" {
        params {
            tokens: usize, key_heads: usize, heads_per_key: usize, pairs: usize, normed: usize, epsilon: f32, scale: f32,
            growth: f32, period: usize, key_run: usize, value_run: usize, values_start: usize, entry_stride: usize,
            sequence_rows: usize, head_rows: usize
        }
        buffers {
            queries: &'a Buffer, keys: Option<&'a Buffer>, values: Option<&'a Buffer>, gains: Option<&'a [f32]>,
            turns: Option<&'a Buffer>, rows: &'a Buffer, packed: &'a Buffer, entries: Option<&'a Buffer>
        }
        flags { pairs_neighbours: bool, halves: bool }
        constants { width: "WIDTH", together: "TOGETHER" }
        threads HEAD_THREADS
        groups |it| {
            let roles = it.heads_per_key + if it.keys.is_some() { 2 } else { 0 };
            it.tokens * it.key_heads.next_multiple_of(it.together) * roles
        }
    }
}

kernel! {
    UnpackHeads in "unpack_heads" {
        params { tokens: usize, heads: usize, packed_heads: usize, heads_per_key: usize, value_run: usize }
        buffers { packed: &'a Buffer, outputs: &'a Buffer }
        constants { width: "WIDTH", together: "TOGETHER" }
        threads HEAD_THREADS
        groups |it| it.tokens * it.heads
    }
}

kernel! {
    Route in "route" {
        params { tokens: usize, used: usize, groups: usize, used_groups: usize, scale: f32 }
        buffers { logits: &'a Buffer, biases: Option<&'a Buffer>, experts: &'a Buffer, weights: &'a Buffer }
        flags { softmax: bool, renormalises: bool }
        constants { count: "COUNT" }
        threads 128
        groups |it| it.tokens
    }
}

kernel! {
    Choose in "choose" {
        params { sequences: usize, stride: usize, vocabulary: usize, fault_at: usize }
        buffers { logits: &'a Buffer, shares: &'a Buffer, tokens: &'a Buffer }
        constants { loads: "LOADS" }
        threads THREADS
        groups |it| it.sequences
    }
}

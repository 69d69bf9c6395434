//! The right answers: the CPU decode, summed in f64.

use super::data::Data;
use crate::gpu::{Op, Problem};

/// An expected value, and the size that its error is measured against.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub want: f64,
    pub size: f64,
}

pub struct Reference {
    distinct_rows: usize,
    per_row: usize,
    /// `[row][column]` for `dequant`; `[row][set][token]` for the rest.
    values: Vec<Expected>,
}

/// The steepest that silu gets.
const SILU_SLOPE: f64 = 1.1;

impl Reference {
    pub fn new(problem: &Problem, data: &Data) -> Self {
        let distinct_rows = data.weights.distinct_rows;
        let inputs: Vec<&[f32]> = data.inputs.iter().flat_map(|set| set.chunks(problem.cols)).collect();
        let input_norms: Vec<_> = inputs.iter().map(|input| dot(input, input).sqrt()).collect();
        let mut rows = vec![vec![0.0; problem.cols]; problem.matrices()];
        let mut values = Vec::new();
        for row in 0..distinct_rows {
            for (matrix, weights) in rows.iter_mut().enumerate() {
                problem
                    .format
                    .decode(data.weights.row(matrix, row), weights)
                    .expect("formats with a shader have a decoder");
            }
            if problem.op == Op::Dequant {
                values.extend(rows[0].chunks(problem.format.block_weights()).flat_map(expected_block));
                continue;
            }
            let row_norms: Vec<_> = rows.iter().map(|row| dot(row, row).sqrt()).collect();
            for (index, input) in inputs.iter().enumerate() {
                let product = |matrix: usize| Expected {
                    want: dot(&rows[matrix], input),
                    size: row_norms[matrix] * input_norms[index],
                };
                values.push(match problem.op {
                    Op::Swiglu => expected_swiglu(product(0), product(1)),
                    Op::Scores => product(problem.key_head_of(index % problem.tokens)),
                    _ => product(0),
                });
            }
        }
        Self { distinct_rows, per_row: values.len() / distinct_rows, values }
    }

    /// A row's results: by column for `dequant`, and otherwise by set of inputs, then token.
    pub fn row(&self, row: usize) -> &[Expected] {
        &self.values[row % self.distinct_rows * self.per_row..][..self.per_row]
    }
}

fn expected_block(block: &[f32]) -> impl Iterator<Item = Expected> {
    let size = block.iter().filter(|weight| weight.is_finite()).fold(0f32, |largest, weight| largest.max(weight.abs()));
    block.iter().map(move |&weight| Expected { want: weight.into(), size: size.into() })
}

/// An error in either sum moves the result by that error times the other factor. The last term, for
/// both at once, matters only where both sums are near zero.
fn expected_swiglu(gate: Expected, up: Expected) -> Expected {
    let silu = gate.want / (1.0 + (-gate.want).exp());
    let size = SILU_SLOPE * gate.size * up.want.abs() + silu.abs() * up.size + gate.size * up.size / 1024.0;
    Expected { want: silu * up.want, size }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    // Independent sums, for the sake of speed.
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum += f64::from(a) * f64::from(b);
        }
    }
    sums.iter().sum()
}

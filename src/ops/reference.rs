//! Right answers: the CPU decode, summed in f64.

use super::data::Data;
use super::problem::Problem;
use crate::error::Result;

/// An expected value, and the size that its error is measured against.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub want: f64,
    pub size: f64,
}

/// Where rows repeat, so do results, and each is kept once.
pub struct Reference {
    pub(super) distinct_lines: usize,
    pub(super) distinct_width: usize,
    /// `[set][line][index]`.
    pub(super) values: Vec<Expected>,
}

impl Reference {
    /// The results that repeat along a line.
    pub fn line(&self, set: usize, line: usize) -> &[Expected] {
        let line = set * self.distinct_lines + line % self.distinct_lines;
        &self.values[line * self.distinct_width..][..self.distinct_width]
    }

    /// Each line is its token's input times the rows of `matrix_of(set, line)`.
    pub(super) fn products(
        problem: &Problem,
        data: &Data,
        lines: usize,
        matrix_of: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        let (matrix_of, distinct_rows) = (&matrix_of, data.weights.distinct_rows);
        let mut used =
            Vec::from_iter((0..data.sets.len()).flat_map(|set| (0..lines).map(move |line| matrix_of(set, line))));
        used.sort_unstable();
        used.dedup();
        let decoded = data.weights.decode(problem, used.iter().copied())?;
        let (all_norms, mut values) = (Vec::from_iter(decoded.chunks(problem.cols).map(norm)), Vec::new());
        for (index, set) in data.sets.iter().enumerate() {
            for line in 0..lines {
                let (matrix, token) = (matrix_of(index, line), line / problem.counts().lines_each);
                let first = used.partition_point(|&other| other < matrix) * distinct_rows;
                let (rows, norms) = (&decoded[first * problem.cols..], &all_norms[first..first + distinct_rows]);
                let input = &set.floats[token * problem.cols..][..problem.cols];
                let input_norm = norm(input);
                values.extend(rows.chunks(problem.cols).zip(norms).map(|(row, row_norm)| {
                    let want = match set.hot_columns.get(token) {
                        Some(&column) if row_norm.is_finite() => row[column].into(),
                        _ => dot(row, input),
                    };
                    Expected { want, size: *row_norm * input_norm }
                }));
            }
        }
        Ok(Self { distinct_lines: lines, distinct_width: distinct_rows, values })
    }
}

/// Weights as results, each measured against the largest in its block.
pub(super) fn decoded<'a>(problem: &Problem, weights: &'a [f32]) -> impl Iterator<Item = Expected> + use<'a> {
    weights.chunks(problem.format.block_weights()).flat_map(|block| {
        let size = largest(block);
        block.iter().map(move |&weight| Expected { want: weight.into(), size })
    })
}

pub(super) fn largest(values: &[f32]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0f32, |largest, value| largest.max(value.abs())).into()
}

pub(super) fn norm(values: &[f32]) -> f64 {
    dot(values, values).sqrt()
}

pub(super) fn dot(a: &[f32], b: &[f32]) -> f64 {
    // Independent sums, for the sake of speed.
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum += f64::from(a) * f64::from(b);
        }
    }
    sums.iter().sum()
}

//! How our kernels divide their work. Every choice here is correct everywhere; only the speed differs.

use super::{Activations, Op, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Threads in a workgroup: 32, 64, 128 or 256.
    pub threads: usize,
    /// Rows, or keys, that a thread works on at once.
    pub rows: usize,
    /// For `scores`, how many times a workgroup does that.
    pub batches: usize,
    /// With int8 activations, whether each thread rounds its own, in place of a pass before.
    pub round_in_place: bool,
    /// With f32 activations, whether codes become floats by way of f16.
    pub codes_as_halves: bool,
}

/// Workgroup memory holds this many partial sums, within the 16 KiB that every adapter has.
const MOST_SHARES: usize = 3072;

impl Tuning {
    pub fn for_problem(problem: &Problem, software: bool) -> Self {
        let base = Self { threads: 64, rows: 4, batches: 4, round_in_place: false, codes_as_halves: true };
        match problem.op {
            Op::Dequant => Self { threads: 128, ..base },
            _ if software => Self { threads: 32, rows: 2, ..base },
            Op::Scores => Self { threads: 128, ..base },
            _ if problem.tokens > 2 && problem.activations == Activations::F32 => Self { rows: 2, ..base },
            _ => base,
        }
    }

    /// Lowered until `sums_per_row` sums for each row fit the workgroup.
    pub(super) fn fitted(mut self, sums_per_row: usize) -> Self {
        let too_many = |tuning: &Self| tuning.rows * sums_per_row > tuning.threads.min(MOST_SHARES / tuning.threads);
        while too_many(&self) {
            if self.rows > 1 {
                self.rows -= 1;
            } else {
                self.threads /= 2;
            }
        }
        self
    }
}

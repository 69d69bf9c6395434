//! `output[token][column]`: the row `indices[token]` as f32.

use fastrand::Rng;

use super::cases::Cases;
use super::data::{Blocks, Data, Inputs};
use super::matvec;
use super::operation::{Axis, InModel, Operation, Place};
use super::problem::Problem;
use super::reference::{self, Reference};
use super::shape::{Counts, GetRows, OpShape};
use crate::error::Result;
use crate::format::Format;

impl Operation for GetRows {
    fn counts(&self) -> Counts {
        Counts::of_batch(self.tokens)
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch }.into()
    }

    fn input_vectors(&self) -> usize {
        0
    }

    fn indices(&self) -> usize {
        self.tokens
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.tokens, problem.cols)
    }

    fn row_axis(&self) -> Option<Axis> {
        None
    }

    /// The last row is always among them, and no row comes twice until all have come.
    fn complete(&self, rng: &mut Rng, problem: &Problem, _: Inputs, data: &mut Data) -> Result<()> {
        for set in &mut data.sets {
            let mut rows = rng.choose_multiple(0..problem.rows as u32 - 1, self.tokens - 1);
            rows.push(problem.rows as u32 - 1);
            rng.shuffle(&mut rows);
            set.indices = rows.into_iter().cycle().take(self.tokens).collect();
        }
        Ok(())
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Result<Reference> {
        let (table, cols) = (data.weights.decode(problem, [0])?, problem.cols);
        let row = |&index: &u32| &table[index as usize % data.weights.distinct_rows * cols..][..cols];
        let rows = data.sets.iter().flat_map(|set| &set.indices).map(row);
        let values = rows.flat_map(|row| reference::decoded(problem, row)).collect();
        Ok(Reference { distinct_lines: self.tokens, distinct_width: cols, values })
    }

    fn place(&self, _: &Problem, data: &Data, set: usize, line: usize, index: usize) -> Place {
        Place { row: data.sets[set].indices[line] as usize, token: Some(line), column: Some(index), matrix: Some(0) }
    }

    fn in_model(&self) -> InModel {
        InModel::Tables
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let base = cases.base;
        cases.add_kinds_of_blocks();
        cases.add_every_code(base.with(Self { tokens: 769 }));
        cases.add_edges();
        cases.add_row_lengths();
        cases.add_shape("one-token", base.with(Self { tokens: 1 }));
        cases.add("many-rows", Problem { rows: 270_001, ..cases.narrow(base) }, Blocks::Arbitrary, Inputs::Gaussian);
        cases.add_many_blocks();
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![if is_slow { (1024, 256) } else { (32_768, 4096) }]
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        matvec::is_common(format)
    }

    fn bench_tokens(&self, _: &Format, _: Option<usize>) -> Vec<usize> {
        vec![512]
    }

    fn bytes_moved(&self, problem: &Problem) -> usize {
        self.tokens * (problem.row_bytes() + 4 * problem.cols)
    }
}

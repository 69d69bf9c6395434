//! `output[row][column]`: the weights as f32.

use super::cases::Cases;
use super::data::Data;
use super::operation::{Axis, InModel, Operation, Place};
use super::problem::Problem;
use super::reference::{self, Reference};
use super::shape::{Counts, Dequant, OpShape};
use crate::base::text::plural;
use crate::error::Result;

impl Operation for Dequant {
    fn counts(&self) -> Counts {
        Counts::of_batch(1)
    }

    fn with_counts(&self, _: Counts) -> OpShape {
        Self.into()
    }

    fn describe(&self, problem: &Problem) -> String {
        format!("{} of {}", plural(problem.rows, "row"), problem.cols)
    }

    fn input_vectors(&self) -> usize {
        0
    }

    fn most_tokens(&self) -> usize {
        1
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (problem.rows, problem.cols)
    }

    fn row_axis(&self) -> Option<Axis> {
        Some(Axis::Lines)
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Result<Reference> {
        let values = reference::decoded(problem, &data.weights.decode(problem, [0])?).collect();
        Ok(Reference { distinct_lines: data.weights.distinct_rows, distinct_width: problem.cols, values })
    }

    fn place(&self, _: &Problem, _: &Data, _: usize, line: usize, index: usize) -> Place {
        Place { row: line, token: None, column: Some(index), matrix: Some(0) }
    }

    fn in_model(&self) -> InModel {
        InModel::EachMatrix
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        cases.add_kinds_of_blocks();
        cases.add_every_code(cases.base);
        cases.add_edges();
        cases.add_row_lengths();
        cases.add_limits(22_000 / cases.narrow(cases.base).cols + 1, 40);
        // Its output alone would be larger than a software adapter's binding.
        if !cases.reach.is_slow && cases.base.format.block_weights() == 32 {
            cases.add_many_blocks();
        }
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![(if is_slow { 128 } else { 4096 }, 4096)]
    }

    fn bytes_moved(&self, problem: &Problem) -> usize {
        problem.weight_bytes() + 4 * problem.rows * problem.cols
    }
}

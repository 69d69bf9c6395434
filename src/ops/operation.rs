//! What an op has to say about itself, as methods of its shape. The defaults are those of a matrix times some tokens.

use std::ops::Range;

use fastrand::Rng;

use super::cases::Cases;
use super::data::{Data, Inputs};
use super::problem::Problem;
use super::reference::Reference;
use super::shape::{Counts, Feature, OpShape};
use crate::base::text::plural;
use crate::error::Result;
use crate::format::Format;

/// An output is lines of equal width.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Lines,
    Width,
}

/// Which of a model's tensors an op applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum InModel {
    EachMatrix,
    GatesWithUps,
    /// Those that a token reads one row of.
    Tables,
    StacksOfExperts,
    /// A file holds no cache.
    Nothing,
}

/// Where a result comes from.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub row: usize,
    pub token: Option<usize>,
    /// Unknown where the result is a sum over all of them.
    pub column: Option<usize>,
    /// The matrix that has that row, unless the result comes from many rows.
    pub matrix: Option<usize>,
}

pub trait Operation: Sync {
    fn counts(&self) -> Counts;

    /// It ignores those that it does not have.
    fn with_counts(&self, counts: Counts) -> OpShape;

    /// Its other sizes and choices, by their names in a case's files. Those that are 0 are as in a plain shape.
    fn settings(&self) -> Vec<(&'static str, usize)> {
        Vec::new()
    }

    fn with_settings(&self, _setting: &dyn Fn(&str) -> usize) -> OpShape {
        self.with_counts(self.counts())
    }

    fn features(&self) -> Vec<Feature> {
        Vec::new()
    }

    fn is_defined_for(&self, _: &Format) -> bool {
        true
    }

    /// What reports call a row and a token.
    fn words(&self) -> (&'static str, &'static str) {
        ("row", "token")
    }

    fn describe(&self, problem: &Problem) -> String {
        format!("{} of {}, {}", plural(problem.rows, "row"), problem.cols, plural(self.counts().batch, "token"))
    }

    /// What tells two problems of equal rows, columns and tokens apart.
    fn detail(&self, _: &Problem) -> String {
        String::new()
    }

    /// Vectors of `cols` floats in one set of inputs. With none, the results are weights, and nothing is summed.
    fn input_vectors(&self) -> usize {
        self.counts().batch
    }

    /// Integers in one set of inputs.
    fn indices(&self) -> usize {
        0
    }

    /// The values of its own mask, and the sinks, in one set of inputs.
    fn mask_values(&self, _: &Problem) -> usize {
        0
    }

    fn sinks(&self) -> usize {
        0
    }

    /// The length of a row of values, if that is not the keys'.
    fn value_size(&self) -> Option<usize> {
        None
    }

    /// What each index may be.
    fn index_range(&self, problem: &Problem) -> Range<usize> {
        0..problem.rows
    }

    /// Whether its sizes agree with each other, in a shape that was read from a file.
    fn is_sound(&self) -> bool {
        true
    }

    /// The NMSE that rounding the inputs gives a result, against what it gives a plain sum.
    fn error_gain(&self) -> f64 {
        1.0
    }

    fn most_tokens(&self) -> usize {
        4096
    }

    /// Whether the matrices are heads of a cache, which query heads share in equal groups.
    fn reads_cache(&self) -> bool {
        false
    }

    /// Whether the output is the matrix itself, with some of its rows replaced. [`Operation::wrong_bytes`] then judges it.
    fn writes_cache(&self) -> bool {
        false
    }

    /// What is wrong with the caches that the sets of inputs left, as sentences.
    fn wrong_bytes(&self, _: &Problem, _: &Data, _caches: &[Vec<u32>]) -> Vec<String> {
        Vec::new()
    }

    /// The lines of one set's output, and their width.
    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (self.counts().batch, problem.rows)
    }

    /// Where the output has the rows, if each row's results need no other row, so that a large tensor can be split.
    fn row_axis(&self) -> Option<Axis> {
        Some(Axis::Width)
    }

    /// The matrix that a line of the output is a product with.
    fn matrix_of(&self, _indices: &[u32], _line: usize) -> usize {
        0
    }

    /// Draws the indices, and fits the inputs to the weights if they must.
    fn complete(&self, _: &mut Rng, _: &Problem, _: Inputs, _: &mut Data) -> Result<()> {
        Ok(())
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Result<Reference> {
        Reference::products(problem, data, self.output_shape(problem).0, |set, line| {
            self.matrix_of(&data.sets[set].indices, line)
        })
    }

    fn place(&self, _: &Problem, data: &Data, set: usize, line: usize, index: usize) -> Place {
        let (set, token) = (&data.sets[set], line / self.counts().lines_each);
        let matrix = Some(self.matrix_of(&set.indices, line));
        Place { row: index, token: Some(token), column: set.hot_columns.get(token).copied(), matrix }
    }

    fn in_model(&self) -> InModel {
        InModel::Nothing
    }

    fn add_cases(&self, cases: &mut Cases<'_>);

    /// The rows and columns to time.
    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)>;

    /// The problem to time at a shape, with one token.
    fn bench_problem(&self, least: Problem, _is_slow: bool) -> Problem {
        least
    }

    /// Whether a run that names no format times this one.
    fn is_timed_by_default(&self, _: &Format) -> bool {
        true
    }

    /// The numbers of tokens to time at the `n`th of [`Self::bench_shapes`], or at a user's shape.
    fn bench_tokens(&self, _: &Format, _nth_shape: Option<usize>) -> Vec<usize> {
        vec![1]
    }

    /// What has to cross the memory bus, leaving out what is small beside the rest.
    fn bytes_moved(&self, problem: &Problem) -> usize {
        problem.weight_bytes()
    }

    /// For an op that arithmetic limits, and not memory.
    fn flop(&self, _: &Problem) -> Option<f64> {
        None
    }
}

//! A problem's operands, and making them from a seed.

use std::sync::Arc;

use fastrand::Rng;
use half::f16;

use super::blocks;
pub use super::blocks::Blocks;
use super::problem::Problem;
use crate::error::{Result, ensure};
use crate::format::sample::gaussian;

/// Rows repeat after a prime number of them, so that no mistake in indexing lands on an equal row by habit.
const DISTINCT_ROWS: usize = 251;
/// A mean over a cache that repeats often would not show that part of it was dropped, least of all whole repeats. So no
/// power of two is near a multiple of this.
const DISTINCT_KEYS: usize = 7001;
/// Enough results that the NMSE of a case is not decided by one that happens to be near zero.
pub const LEAST_RESULTS: usize = 256;
const MOST_ONE_HOT_SETS: usize = 512;
const MOST_ONE_HOT_FLOATS: usize = 1 << 24;

pub struct Data {
    pub weights: Arc<Weights>,
    /// Each is run by itself.
    pub sets: Vec<InputSet>,
}

/// The blocks of a problem's matrices. Rows repeat after `distinct_rows`, which makes a large
/// problem as quick to set up and to check as a small one.
pub struct Weights {
    pub matrices: Vec<Vec<u8>>,
    pub distinct_rows: usize,
}

#[derive(Clone, Default)]
pub struct InputSet {
    /// `[vector][column]`.
    pub floats: Vec<f32>,
    pub indices: Vec<u32>,
    /// `[token][key]`, unless the indices say all that it would.
    pub mask: Vec<f16>,
    /// `[head]`.
    pub sinks: Vec<f32>,
    /// If the vectors are one-hot, the column of each.
    pub hot_columns: Vec<usize>,
}

impl Weights {
    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        let row_bytes = self.matrices[matrix].len() / self.distinct_rows;
        &self.matrices[matrix][row % self.distinct_rows * row_bytes..][..row_bytes]
    }

    /// The distinct rows of each of some matrices of one type, end to end. Those of values follow those of keys.
    ///
    /// They are decoded together, since a call may start a process.
    pub fn decode(&self, problem: &Problem, matrices: impl IntoIterator<Item = usize>) -> Result<Vec<f32>> {
        let matrices = Vec::from_iter(matrices);
        let (format, cols) = problem.matrix_types().nth(matrices[0]).expect("the problem has this matrix");
        let blocks = Vec::from_iter(matrices.iter().map(|&matrix| &self.matrices[matrix][..])).concat();
        let mut weights = vec![0.0; matrices.len() * self.distinct_rows * cols];
        format.decode(&blocks, &mut weights)?;
        // Or a kernel would be blamed for a fault in someone else's decoder.
        let is_sound = !format.is_foreign() || weights.iter().all(|weight| weight.is_finite());
        ensure!(is_sound, Invalid, "the decoder of {format} gives weights that are not finite");
        Ok(weights)
    }
}

impl InputSet {
    /// `[token][key]`, to add to the scores of attention.
    pub fn whole_mask(&self, keys: usize) -> Vec<f16> {
        if !self.mask.is_empty() {
            return self.mask.clone();
        }
        let line =
            |&seen: &u32| (0..keys).map(move |key| if key < seen as usize { f16::ZERO } else { f16::NEG_INFINITY });
        self.indices.iter().flat_map(line).collect()
    }
}

impl Data {
    pub fn is_one_hot(&self) -> bool {
        !self.sets[0].hot_columns.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Gaussian,
    /// One set of them, where each set is costly.
    OneGaussian,
    /// Enough of them that their indices lead all over the weights, and not to what a GPU's cache has.
    ToTime,
    /// Beyond the range of f16, around a common offset.
    Large,
    /// Within the range of f16, but with sums whose exponentials are not.
    Strong,
    /// None above zero. In attention, it is the scores that are far below zero.
    Negative,
    /// In attention, a late key with a score well above those before it, which together still count.
    Rising,
    /// Whole vectors of zeros, as the tokens that pad a batch have, and runs of zeros in the others.
    Zeros,
    /// With indices that do not spread evenly: every token takes the same experts.
    Bunched,
    /// For an encoder: blocks of zeros, of one value, with two peaks, with an outlier, and too small for a normal scale.
    EdgeBlocks,
    /// A single 1 in each column in turn. Sums then give the weights themselves, so no error can hide.
    OneHot,
}

pub fn weights(rng: &mut Rng, problem: &Problem, kind: Blocks) -> Result<Arc<Weights>> {
    let fixed = &mut Rng::with_seed(1);
    let (rng, distinct_rows) = match (kind, problem.counts().value_format) {
        (Blocks::EveryCode, _) => (fixed, problem.rows.min(DISTINCT_KEYS)),
        (_, Some(_)) => (rng, problem.rows.min(DISTINCT_KEYS)),
        (_, None) => (rng, problem.rows.min(DISTINCT_ROWS)),
    };
    let mut matrices = Vec::new();
    for (format, cols) in problem.row_types() {
        let sizes = [problem.counts().matrices, distinct_rows, cols];
        let bytes = blocks::matrices(rng, format, kind, sizes, problem.input_floats() > 0)?;
        matrices.extend(bytes.chunks(distinct_rows * format.bytes_for(cols)).map(Vec::from));
    }
    Ok(Arc::new(Weights { matrices, distinct_rows }))
}

pub fn with_inputs(rng: &mut Rng, problem: &Problem, weights: Arc<Weights>, inputs: Inputs) -> Result<Data> {
    let floats = problem.input_floats();
    let count = match inputs {
        Inputs::ToTime if problem.operation().indices() > 0 => {
            (problem.weight_bytes() / problem.operation().bytes_moved(problem)).clamp(1, 16)
        }
        Inputs::ToTime | Inputs::OneGaussian => 1,
        _ if floats == 0 => 1,
        // One set has a vector of zeros, and the results of the next are what the NMSE is taken of.
        Inputs::Zeros => 2 * LEAST_RESULTS.div_ceil(problem.output_floats()),
        _ => LEAST_RESULTS.div_ceil(problem.output_floats()),
    };
    let sets = if inputs == Inputs::OneHot && floats > 0 {
        one_hot_sets(rng, problem)
    } else {
        (0..count).map(|set| InputSet { floats: draw(rng, problem, inputs, set), ..InputSet::default() }).collect()
    };
    let mut data = Data { weights, sets };
    problem.operation().complete(rng, problem, inputs, &mut data)?;
    Ok(data)
}

fn draw(rng: &mut Rng, problem: &Problem, inputs: Inputs, set: usize) -> Vec<f32> {
    let mut floats = gaussian(rng, problem.input_floats(), 1.0);
    match inputs {
        Inputs::Large => floats.iter_mut().for_each(|input| *input = 40_000.0 * *input + 30_000.0),
        Inputs::Strong => floats.iter_mut().for_each(|input| *input *= 30.0),
        Inputs::Negative => floats.iter_mut().for_each(|input| *input = -input.abs()),
        Inputs::Zeros => {
            for (index, vector) in floats.chunks_mut(problem.cols).enumerate() {
                // A third of a row is a whole block of the weights, and so of any rounding of the inputs.
                let third = (problem.cols / 3).max(1);
                let zeros = if (set + index).is_multiple_of(2) { &mut *vector } else { &mut vector[..third] };
                zeros.fill(0.0);
            }
        }
        _ => {}
    }
    floats
}

fn one_hot_sets(rng: &mut Rng, problem: &Problem) -> Vec<InputSet> {
    let (vectors, cols) = (problem.operation().input_vectors(), problem.cols);
    let mut columns: Vec<_> = (0..cols).collect();
    rng.shuffle(&mut columns);
    // With several key heads, each has to meet every column.
    let sharing = if problem.operation().reads_cache() { vectors / problem.counts().matrices } else { vectors };
    let set = |set: usize| {
        let hot_columns: Vec<_> =
            (0..vectors).map(|vector| columns[(set * sharing + vector % sharing) % cols]).collect();
        let one_hot = |&hot: &usize| (0..cols).map(move |column| f32::from(column == hot));
        InputSet { floats: hot_columns.iter().flat_map(one_hot).collect(), hot_columns, ..InputSet::default() }
    };
    (0..cols.div_ceil(sharing).min(MOST_ONE_HOT_SETS).min((MOST_ONE_HOT_FLOATS / (vectors * cols)).max(1)))
        .map(set)
        .collect()
}

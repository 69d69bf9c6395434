//! The arithmetic that running a model asks for, wherever it is done.

use std::ops::Range;

use faer::{MatMut, MatRef};

use super::cache_types::CacheCodec;
use super::view::{Shaped, View};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Logits, Norm, Pairing, Scoring, StateSpace};
use crate::error::Result;
use crate::model::Tensor;
use crate::ops::InputPrecision;

/// Tokens that go through a matrix together, so that decoding it takes a small share of the time.
pub const BATCH_TOKENS: usize = 2048;

/// Tokens come in whole chunks of `length`, each of which is part of a sequence of its own from position `first`.
#[derive(Clone, Copy)]
pub struct Positions {
    pub first: usize,
    pub length: usize,
}

/// Which keys a query sees.
#[derive(Clone, Copy)]
pub enum Mask {
    /// Those of its chunk of this length that the scoring lets it.
    Chunk(usize),
    /// There is one query for each sequence. The keys are in slots with one for each, and it sees so many slots.
    Slots(usize),
    /// The queries are of one sequence. Each sees so many earlier keys, those of the queries before it, and its own.
    After(usize),
}

/// How rope turns the heads of a chunk's tokens.
pub struct RopeTable {
    pub pairing: Pairing,
    /// Those that turn in a head.
    pub pairs: usize,
    /// For each position, a sine and a cosine for each pair.
    pub turns: Vec<[f32; 2]>,
}

/// No op changes a matrix that it borrows, apart from the sums that it adds to and the place that it copies to.
///
/// A step that gives no `Result` may fail all the same, on a GPU. Then the next download does.
pub trait Backend: Sync {
    type Matrix: Shaped;

    /// What it rounds the inputs of a model's matrices to.
    fn input_precision(&self) -> InputPrecision;

    /// Says that the weights used so far will not be needed again soon.
    fn release_weights(&self);

    fn zeros(&self, rows: usize, columns: usize) -> Self::Matrix;

    /// Overwrites whole columns, from `first` on. Each of `values` must be contiguous, as in a download.
    fn upload_to(&self, values: MatRef<'_, f32>, to: &mut Self::Matrix, first: usize);

    fn download(&self, from: &Self::Matrix, to: MatMut<'_, f32>) -> Result<()>;

    /// Overwrites a block of `to`, from this row and column on. `from` is not transposed.
    fn copy_to(&self, from: View<'_, Self::Matrix>, to: &mut Self::Matrix, corner: (usize, usize));

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<Self::Matrix>;

    /// Normalises each run of values that is as long as the norm's gain, so it serves for heads too.
    fn norm(&self, norm: &Norm, inputs: &Self::Matrix) -> Result<Self::Matrix>;

    fn linear(&self, linear: &Linear, inputs: &Self::Matrix, scale: f32) -> Result<Self::Matrix>;

    /// Adds what [`Backend::linear`] would give to `sums`.
    fn add_linear(&self, linear: &Linear, inputs: &Self::Matrix, scale: f32, sums: &mut Self::Matrix) -> Result<()>;

    fn add(&self, values: &Self::Matrix, scale: f32, sums: &mut Self::Matrix);

    /// Multiplies each token by a factor. Those repeat if there are too few.
    fn scale(&self, values: Self::Matrix, factors: &[f32]) -> Self::Matrix;

    /// `part` of each run of `period` values.
    fn select(&self, values: &Self::Matrix, period: usize, part: Range<usize>) -> Self::Matrix;

    fn rope(&self, table: &RopeTable, head_width: usize, heads: Self::Matrix) -> Self::Matrix;

    /// What a cache would give back for these keys or values.
    fn fake_quantize(&self, codec: CacheCodec, heads: Self::Matrix) -> Result<Self::Matrix>;

    /// From queries, keys and values, each head's weighted sum of values. Those may be of another width than keys.
    fn attend(&self, heads: Heads, scoring: &Scoring, inputs: [&Self::Matrix; 3], mask: Mask) -> Result<Self::Matrix>;

    /// Causal and depthwise. `taps` has a row for each value, the last of which is for the token itself.
    fn convolve(&self, taps: &Tensor, inputs: &Self::Matrix, chunk_length: usize) -> Result<Self::Matrix>;

    /// From the convolved queries, keys and values, the betas and the alphas, each value head's output. `states` is what
    /// the sequences' earlier tokens left, or empty.
    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Self::Matrix; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Self::Matrix>;

    /// The same for a state space, from its convolved inputs and its steps.
    fn scan(
        &self,
        part: &StateSpace,
        inputs: [&Self::Matrix; 2],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Self::Matrix>;

    /// `activation(gate) * up`, or with no gate `activation(up)`.
    fn activate(&self, activation: Activation, up: Self::Matrix, gate: Option<Self::Matrix>) -> Self::Matrix;

    /// `tokens` count through `batches`, none of which is longer than the first, and only the last shorter.
    fn gather(&self, batches: &[Self::Matrix], tokens: &[usize]) -> Self::Matrix;

    /// Adds each of `values`, times its weight, to the token that it was gathered from. None comes twice.
    fn scatter_add(&self, values: &Self::Matrix, tokens: &[usize], weights: &[f32], batches: &mut [Self::Matrix]);

    fn upload(&self, values: MatRef<'_, f32>) -> Self::Matrix {
        let mut matrix = self.zeros(values.nrows(), values.ncols());
        self.upload_to(values, &mut matrix, 0);
        matrix
    }

    /// One column after another.
    fn to_vec(&self, matrix: &Self::Matrix) -> Result<Vec<f32>> {
        let (rows, columns) = (matrix.rows(), matrix.columns());
        let mut values = vec![0.0; rows * columns];
        self.download(matrix, MatMut::from_column_major_slice_mut(&mut values, rows, columns)).map(|()| values)
    }

    fn copy(&self, from: View<'_, Self::Matrix>) -> Self::Matrix {
        let mut copy = self.zeros(from.rows.len(), from.columns.len());
        self.copy_to(from, &mut copy, (0, 0));
        copy
    }

    /// Each token's vectors end to end.
    fn concatenate(&self, parts: &[Self::Matrix]) -> Self::Matrix {
        let (mut all, mut row) = (self.zeros(parts.iter().map(Shaped::rows).sum(), parts[0].columns()), 0);
        for part in parts {
            self.copy_to(part.whole(), &mut all, (row, 0));
            row += part.rows();
        }
        all
    }

    /// From what a forward pass returns.
    fn logits(&self, head: &Logits, inputs: &Self::Matrix) -> Result<Self::Matrix> {
        let logits = self.linear(&head.output, inputs, head.scale)?;
        Ok(match head.cap {
            Some(cap) => self.activate(Activation::SoftCap(cap), logits, None),
            None => logits,
        })
    }

    /// `factors` has one value for each token.
    fn scale_by(&self, values: Self::Matrix, factors: &Self::Matrix) -> Result<Self::Matrix> {
        Ok(self.scale(values, &self.to_vec(factors)?))
    }

    /// [`Backend::norm`], if there is a norm.
    fn normed(&self, norm: Option<&Norm>, values: Self::Matrix) -> Result<Self::Matrix> {
        if let Some(norm) = norm { self.norm(norm, &values) } else { Ok(values) }
    }

    /// A copy in memory that is soon used again.
    fn duplicate(&self, values: &Self::Matrix) -> Self::Matrix {
        self.select(values, values.rows(), 0..values.rows())
    }
}

impl Positions {
    pub fn range(self) -> Range<usize> {
        self.first..self.first + self.length
    }
}

impl RopeTable {
    pub fn chunk_length(&self) -> usize {
        self.turns.len() / self.pairs.max(1)
    }
}

//! The second moments of every matrix's inputs, a layer at a time.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::reborrow::ReborrowMut;
use faer::{Accum, ColRef, Mat, MatRef, Par};
use rayon::prelude::*;

use super::matrix::{Buffer, padded, par_columns};
use super::network::Observer;
use super::{Chunks, Network, Progress};
use crate::model::Tensor;
use crate::model::role::Role;

/// Most heads rest most of their attention on a chunk's first token, so an error in its key or value
/// reaches every later one. It counts as so many tokens there; 512 measured the same.
const FIRST_TOKEN_WEIGHT: f32 = 64.0;

/// Rows that are transposed together: a cache line.
const TILE: usize = 16;

/// The mean of `x * x^T` over the inputs `x` of some matrices.
pub struct Moments<'a> {
    pub matrices: Vec<&'a Tensor>,
    /// Only the lower triangle is filled.
    pub mean: Mat<f32>,
    /// What an importance matrix holds: the diagonal, with every token counting alike.
    pub squares: Vec<f32>,
    pub tokens: usize,
}

impl Moments<'_> {
    pub fn diagonal(&self) -> Vec<f32> {
        self.mean.diagonal().column_vector().iter().copied().collect()
    }
}

struct Collector<'a, F> {
    tokens: usize,
    chunk_length: usize,
    open: Vec<Moments<'a>>,
    transposed: Buffer,
    consume: F,
}

/// Runs the model, and hands over each layer's moments once all the text has passed it; last, the output matrix's.
pub fn collect_moments<'a>(
    network: &Network<'a>,
    chunks: &Chunks,
    progress: Progress<'_>,
    consume: impl FnMut(Moments<'a>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut collector = Collector {
        tokens: chunks.tokens.len(),
        chunk_length: chunks.length,
        open: Vec::new(),
        transposed: Buffer::default(),
        consume,
    };
    let last = network.run(chunks, &mut collector, progress)?;
    for first in (0..last.ncols()).step_by(chunks.length) {
        collector.inputs(&[network.output()], last.subcols(first, chunks.length));
    }
    drop(last);
    collector.end_of_layer()
}

impl<'a, F: FnMut(Moments<'a>) -> anyhow::Result<()>> Observer<'a> for Collector<'a, F> {
    fn inputs(&mut self, matrices: &[&'a Tensor], values: MatRef<'_, f32>) {
        let width = values.nrows();
        let index = self.open.iter().position(|moments| moments.matrices == matrices).unwrap_or_else(|| {
            self.open.push(Moments {
                matrices: matrices.to_vec(),
                mean: padded(width, width),
                squares: vec![0.0; width],
                tokens: self.tokens,
            });
            self.open.len() - 1
        });
        // The product is twice as fast when its right side has the tokens next to each other.
        let mut transposed = self.transposed.shaped(values.ncols(), width);
        transposed.rb_mut().par_col_chunks_mut(TILE).zip(values.par_row_chunks(TILE)).for_each(|(mut out, rows)| {
            for (token, values) in rows.col_iter().enumerate() {
                out.rb_mut().row_mut(token).iter_mut().zip(values.iter()).for_each(|(out, value)| *out = *value);
            }
        });
        let Moments { mean, squares, .. } = &mut self.open[index];
        let (share, whole) = ((self.tokens as f32).recip(), BlockStructure::Rectangular);
        let makes_values = matrices.iter().any(|matrix| Role::of(&matrix.name()) == Role::Value);
        let first_token = if makes_values { FIRST_TOKEN_WEIGHT } else { 1.0 };
        par_columns(transposed.rb_mut()).zip(squares).for_each(|(input, square)| {
            *square += share * ColRef::from_slice(input).squared_norm_l2();
            input.iter_mut().step_by(self.chunk_length).for_each(|value| *value *= first_token);
        });
        matmul(
            mean,
            BlockStructure::TriangularLower,
            Accum::Add,
            values,
            whole,
            transposed,
            whole,
            share,
            Par::rayon(0),
        );
    }

    fn end_of_layer(&mut self) -> anyhow::Result<()> {
        self.open.drain(..).try_for_each(&mut self.consume)
    }
}

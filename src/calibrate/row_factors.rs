//! How later rows of a matrix can cancel the errors of earlier ones (the idea of YAQA, by Tseng and others).
//!
//! An error in a matrix's outputs costs as `G` says, the mean of `g g^T` over the gradients by them. With `G = L L^T`, rows are
//! rounded a group at a time from the last, as columns are. Only blocks on the diagonal of `G` are measured, as large as fit.

use std::collections::HashMap;
use std::ops::Range;

use faer::MatRef;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::cholesky::{Cholesky, Strip};
use super::hessian::{Hessian, SUM_STRIP, Sum};
use super::predictions::draw_gradients;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::error::Result;
use crate::forward::backward::{GradientObserver, Product};
use crate::forward::cpu::Cpu;
use crate::forward::{Backend, Chunks, Shaped, TrainingBackend, strips};
use crate::model::Tensor;

/// The sizes of block to try. A smaller one would gain too little.
const BLOCK_ROWS: [usize; 5] = [2048, 1024, 512, 256, 128];
/// A block's weights as floats are within the binding that every adapter has.
const MOST_BLOCK_WEIGHTS: usize = 30 << 20;
/// A block is rounded in so many groups, unless they would have fewer rows than so many.
const GROUPS: usize = 16;
const LEAST_GROUP_ROWS: usize = 128;
/// `G` needs so many times the damping of a Hessian from as many tokens.
const DAMPING: f32 = 4.0;
/// It takes one chunk in so many, and at least so many.
const CHUNK_STEP: usize = 4;
const LEAST_CHUNKS: usize = 64;

/// A tensor's name, and a place in its stack.
type MatrixId = (Vec<u8>, usize);

/// A matrix's blocks have all its rows, in order.
#[derive(Default)]
pub struct RowFactors(HashMap<MatrixId, Vec<RowBlock>>);

pub struct RowBlock {
    /// Of the matrix, the least important first.
    pub order: Vec<usize>,
    /// The last is rounded first.
    pub groups: Vec<RowGroup>,
}

pub struct RowGroup {
    /// In the block's order.
    pub places: Range<usize>,
    /// For each of its rows, what the error of each row after the group adds to its target. Empty for no feedback.
    coefficients: Vec<f16>,
}

/// How the matrices of a network are cut into blocks.
#[derive(Clone, Copy)]
pub struct BlockSize(usize);

struct Sums<'a, B: Backend> {
    backend: &'a B,
    network: &'a Network,
    size: BlockSize,
    blocks: HashMap<MatrixId, Vec<BlockSum<B::Matrix>>>,
}

struct BlockSum<M> {
    rows: Range<usize>,
    sum: Sum<M>,
    tokens: usize,
}

impl BlockSize {
    /// The largest whose sums take no more than so many bytes.
    pub fn within(network: &Network, bytes: usize) -> Option<Self> {
        BLOCK_ROWS.map(Self).into_iter().find(|size| size.sum_bytes(network) <= bytes)
    }

    /// On the device, while they are measured. The factors then take a quarter of that on the host.
    pub fn sum_bytes(self, network: &Network) -> usize {
        let of_tensor =
            |tensor| self.blocks(tensor).map(|rows| rows.len().pow(2)).sum::<usize>() * tensor.experts() as usize;
        size_of::<f32>()
            * network.matrices().into_iter().filter(|it| is_measured(network, it)).map(of_tensor).sum::<usize>()
    }

    /// Of each matrix of the tensor.
    fn blocks(self, tensor: &Tensor) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = (tensor.rows() / tensor.experts()) as usize;
        strips(rows, rows.div_ceil(rows.div_ceil(self.0.min(MOST_BLOCK_WEIGHTS / tensor.row_length() as usize))))
    }
}

/// Neighbouring rows of the output matrix are unrelated tokens, and a head that pools is not rounded with feedback.
fn is_measured(network: &Network, matrix: &Tensor) -> bool {
    let mut pooled = network.pooling().into_iter().flat_map(|pooling| &pooling.layers);
    !network.is_output(matrix) && pooled.all(|layer| layer.linear.weight.name != matrix.name)
}

impl RowFactors {
    pub(super) fn measure(
        backend: &impl TrainingBackend,
        network: &Network,
        chunks: &Chunks,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let Some(size) = BlockSize::within(network, backend.spare_bytes()) else { return Ok(Self::default()) };
        let mut sums = Sums { backend, network, size, blocks: HashMap::new() };
        draw_gradients(backend, (network, &chunks.spread(Self::chunks_of(chunks.count()))), &mut sums, monitor)?;

        let blocks =
            sums.blocks.into_iter().flat_map(|(key, blocks)| blocks.into_iter().map(move |it| (key.clone(), it)));
        let (mut left, mut factors) = (blocks.peekable(), Self::default());
        while left.peek().is_some() {
            monitor.check_interrupted()?;
            let mut means = Vec::new();
            for (key, BlockSum { rows, sum, tokens }) in left.by_ref().take(rayon::current_num_threads()) {
                means.push((key, rows, sum.finish(backend, tokens as f32)?));
            }
            let factored = means.into_par_iter().map(|(key, rows, mean)| Ok((key, RowBlock::new(rows, &mean)?)));
            for (key, block) in factored.collect::<Result<Vec<_>>>()? {
                factors.0.entry(key).or_default().push(block);
            }
        }
        backend.release_weights();
        Ok(factors)
    }

    /// How many it takes from a text of so many.
    pub fn chunks_of(all: usize) -> usize {
        (all / CHUNK_STEP).max(LEAST_CHUNKS).min(all)
    }

    pub fn of(&self, tensor: &Tensor, matrix: usize) -> Option<&[RowBlock]> {
        self.0.get(&(tensor.name.clone(), matrix)).map(Vec::as_slice)
    }
}

impl<B: TrainingBackend> GradientObserver<B::Matrix> for Sums<'_, B> {
    fn product(&mut self, &Product { linear, of_outputs, .. }: &Product<'_, B::Matrix>) -> Result<()> {
        let (backend, size, tensor) = (self.backend, self.size, &linear.weight);
        if !is_measured(self.network, tensor) {
            return Ok(());
        }
        // A few tokens have far larger gradients than the rest, so each counts by its norm and not by the square of that.
        let squares = backend.squares(of_outputs.whole())?;
        let factors =
            Vec::from_iter(squares.iter().map(|it| if it.is_normal() { it.sqrt().sqrt().recip() } else { 0.0 }));
        let gradients = backend.scale(backend.duplicate(of_outputs), &factors);

        let new = |rows: Range<usize>| BlockSum { sum: Sum::zeros(backend, rows.len(), SUM_STRIP), rows, tokens: 0 };
        let blocks = self
            .blocks
            .entry((tensor.name.clone(), linear.index()))
            .or_insert_with(|| size.blocks(tensor).map(new).collect());
        // A fused matrix is multiplied by in parts, and a block may have rows of two.
        let first = linear.rows.start % (tensor.rows() / tensor.experts()) as usize;
        for BlockSum { rows, sum, tokens } in blocks {
            let shared = rows.start.max(first)..rows.end.min(first + linear.outputs());
            if shared == *rows {
                sum.add(backend, gradients.some_rows(rows.start - first..rows.end - first), 1.0);
            } else if !shared.is_empty() {
                let mut padded = backend.zeros(rows.len(), gradients.columns());
                backend.copy_to(
                    gradients.some_rows(shared.start - first..shared.end - first),
                    &mut padded,
                    (shared.start - rows.start, 0),
                );
                sum.add(backend, padded.whole(), 1.0);
            }
            *tokens += if shared.contains(&rows.start) { gradients.columns() } else { 0 };
        }
        Ok(())
    }
}

impl RowBlock {
    /// Rows that are rounded together, with no feedback between them.
    pub fn plain(rows: Range<usize>) -> Self {
        Self { groups: vec![RowGroup { places: 0..rows.len(), coefficients: Vec::new() }], order: rows.collect() }
    }

    pub fn new(rows: Range<usize>, mean: &Hessian) -> Result<Self> {
        let (cpu, order) = (&Cpu::default(), dealt_order(&mean.diagonal()));
        let width = rows.len().div_ceil(GROUPS).max(LEAST_GROUP_ROWS);
        let Some(factor) = Cholesky::new(cpu, &mean.values, (&order, width), DAMPING * mean.damping(false))? else {
            return Ok(Self::plain(rows));
        };
        let group = |Strip { columns, below, inverse_square }: &Strip<<Cpu as Backend>::Matrix>| {
            let coefficients = cpu.product([below.whole(), inverse_square.whole()]);
            let values = (0..columns.len()).flat_map(|row| coefficients.token(row));
            RowGroup { places: columns.clone(), coefficients: values.copied().map(f16::from_f32).collect() }
        };
        let groups = Vec::from_iter(factor.strips.iter().map(group));
        if groups.iter().flat_map(|group| &group.coefficients).any(|coefficient| !coefficient.is_finite()) {
            return Ok(Self::plain(rows));
        }
        Ok(Self { order: order.into_iter().map(|row| rows.start + row).collect(), groups })
    }
}

impl RowGroup {
    /// With a row for each row after the group, and a column for each of its own. None if there are no such rows.
    pub fn coefficients<B: Backend>(&self, backend: &B) -> Option<B::Matrix> {
        let (floats, columns) = (self.coefficients.to_f32_vec(), self.places.len());
        (!floats.is_empty())
            .then(|| backend.upload(MatRef::from_column_major_slice(&floats, floats.len() / columns, columns)))
    }
}

/// By rank within each run of about a head's rows. The rows of a head go together most, and those of one group cannot help each other.
fn dealt_order(diagonal: &[f32]) -> Vec<usize> {
    const RUN: usize = 64;
    let mut ranked = Vec::new();
    for run in strips(diagonal.len(), RUN) {
        let (count, mut rows) = (run.len(), Vec::from_iter(run));
        rows.sort_by(|&a, &b| diagonal[a].total_cmp(&diagonal[b]));
        ranked.extend(rows.into_iter().enumerate().map(|(rank, row)| (rank * RUN / count, row)));
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, row)| row).collect()
}

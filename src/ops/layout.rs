//! Where a problem's rows lie in a buffer.

use std::ops::Range;

use super::data::Weights;
use super::problem::Problem;
use crate::format::Format;

/// Kernels cut fields out of whole words, so they read a little past the last block.
pub const SLACK_BYTES: usize = 64;
/// What lies between and after rows: as a scale of any kind it is NaN, so that using it shows.
pub const POISON: u8 = 0xff;

/// Zeros to insert in every block: after which byte, and how many.
pub type Padding = Option<(usize, usize)>;

/// In bytes, padding included.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    pub block: usize,
    pub row: usize,
    pub matrix: usize,
}

impl Strides {
    /// For a buffer with `matrices` of the problem's matrices in it.
    pub fn new(problem: &Problem, (format, cols): (&Format, usize), matrices: usize, padding: Padding) -> Self {
        let block = format.block_bytes() + padding.map_or(0, |(_, bytes)| bytes);
        let row = cols / format.block_weights() * block;
        // A gap is one more row, so that a stride is still a whole number of blocks.
        let gap = if problem.layout.row_gap { row } else { 0 };
        match problem.layout.interleaved {
            true => Self { block, row: matrices * row + gap, matrix: row },
            false => Self { block, row: row + gap, matrix: problem.rows * (row + gap) },
        }
    }

    pub fn extent(&self, rows: usize, matrices: usize) -> usize {
        (rows * self.row).max(matrices * self.matrix)
    }
}

/// One buffer of weights: some rows of some matrices.
#[derive(Clone)]
pub struct Buffer {
    pub format: &'static Format,
    pub cols: usize,
    pub matrices: Range<usize>,
    pub rows: Range<usize>,
    pub offset: usize,
    pub strides: Strides,
    pub padding: Padding,
}

impl Buffer {
    /// All the weights or keys in one, and all the values in another.
    pub fn whole(problem: &Problem) -> impl Iterator<Item = Self> {
        problem.row_types().enumerate().map(|(index, (format, cols))| Self {
            format,
            cols,
            matrices: index * problem.counts().matrices..(index + 1) * problem.counts().matrices,
            rows: 0..problem.rows,
            offset: problem.layout.offset,
            strides: Strides::new(problem, (format, cols), problem.counts().matrices, None),
            padding: None,
        })
    }

    /// Without the slack after them.
    pub fn used_bytes(&self) -> usize {
        self.offset + self.strides.extent(self.rows.len(), self.matrices.len())
    }

    pub fn size(&self) -> usize {
        (self.used_bytes() + SLACK_BYTES).next_multiple_of(16)
    }

    pub fn bytes(&self, weights: &Weights) -> Vec<u8> {
        let mut bytes = vec![POISON; self.size()];
        for (place, matrix) in self.matrices.clone().enumerate() {
            for (index, row) in self.rows.clone().enumerate() {
                let at = self.offset + place * self.strides.matrix + index * self.strides.row;
                self.copy_row(weights.row(matrix, row), &mut bytes[at..]);
            }
        }
        bytes
    }

    fn copy_row(&self, source: &[u8], target: &mut [u8]) {
        let Some((after, zeros)) = self.padding else { return target[..source.len()].copy_from_slice(source) };
        for (block, padded) in source.chunks(self.format.block_bytes()).zip(target.chunks_mut(self.strides.block)) {
            padded[..after].copy_from_slice(&block[..after]);
            padded[after..after + zeros].fill(0);
            padded[after + zeros..].copy_from_slice(&block[after..]);
        }
    }
}

/// What the output starts as, for an op that writes a cache: its rows, end to end.
pub fn cache_words(problem: &Problem, weights: &Weights) -> Vec<u32> {
    let mut bytes = Vec::from_iter((0..problem.rows).flat_map(|row| weights.row(0, row)).copied());
    bytes.resize(bytes.len().next_multiple_of(4), POISON);
    bytemuck::pod_collect_to_vec(&bytes)
}

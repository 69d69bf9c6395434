//! The small parts that hold a network's tensors.

use std::ops::Range;

use crate::error::Result;
use crate::model::Tensor;

#[derive(Clone)]
pub struct Embedding {
    pub tokens: Tensor,
    /// The part of a token's row that is taken.
    pub columns: Range<usize>,
    pub scale: f32,
    /// A row to add for each position.
    pub positions: Option<Tensor>,
    /// A row for each type of token. llama.cpp adds the first to every token.
    pub types: Option<Tensor>,
}

#[derive(Clone)]
pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
    pub gain: Tensor,
    pub bias: Option<Tensor>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormKind {
    Rms,
    /// Subtracts the mean too.
    Layer,
}

/// Some rows of a matrix, or the same rows of each matrix in a stack.
#[derive(Clone)]
pub struct Linear {
    pub weight: Tensor,
    /// What the product is multiplied by: a value for each matrix of the whole tensor.
    pub scale: Option<Tensor>,
    /// A value for each row of the whole tensor.
    pub bias: Option<Tensor>,
    /// Among those of the whole tensor; for a stack, its first matrix's.
    pub rows: Range<usize>,
    /// Only a single one can be multiplied by.
    pub matrices: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    /// Of a query or a key.
    pub width: usize,
}

impl Embedding {
    /// With nothing added to a token's row.
    pub fn plain(tokens: Tensor, columns: Range<usize>, scale: f32) -> Self {
        Self { tokens, columns, scale, positions: None, types: None }
    }
}

impl Linear {
    pub fn inputs(&self) -> usize {
        self.weight.row_length() as usize
    }

    /// Of each matrix.
    pub fn outputs(&self) -> usize {
        self.rows.len()
    }

    /// Its place in its stack.
    pub fn index(&self) -> usize {
        (self.rows.start as u64 * self.weight.experts() / self.weight.rows()) as usize
    }

    pub fn own_scale(&self) -> Result<f32> {
        self.scale.as_ref().map_or(Ok(1.0), |scales| Ok(scales.values(self.index()..self.index() + 1)?[0]))
    }

    /// `rows` count from its own first.
    pub(in crate::arch) fn part(&self, rows: Range<usize>) -> Self {
        Self { rows: self.rows.start + rows.start..self.rows.start + rows.end, ..self.clone() }
    }

    /// One of a stack.
    pub fn matrix(&self, index: usize) -> Self {
        Self { rows: self.rows_of(index), matrices: 1, ..self.clone() }
    }

    /// The tensor's rows that it takes, a matrix after another.
    pub fn all_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.matrices).flat_map(|index| self.rows_of(index))
    }

    fn rows_of(&self, matrix: usize) -> Range<usize> {
        let first = matrix * self.weight.rows() as usize / self.matrices;
        first + self.rows.start..first + self.rows.end
    }
}

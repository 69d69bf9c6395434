//! A block of a backend's matrix.

use std::ops::Range;

/// Floats, a column after another. Activations have a column for each token.
pub trait Shaped: Sized + Send + Sync {
    fn rows(&self) -> usize;

    fn columns(&self) -> usize;

    fn block(&self, rows: Range<usize>, columns: Range<usize>) -> View<'_, Self> {
        assert!(rows.end <= self.rows() && columns.end <= self.columns());
        View { of: self, rows, columns, is_transposed: false }
    }

    fn whole(&self) -> View<'_, Self> {
        self.block(0..self.rows(), 0..self.columns())
    }

    fn some_rows(&self, rows: Range<usize>) -> View<'_, Self> {
        self.block(rows, 0..self.columns())
    }

    fn some_columns(&self, columns: Range<usize>) -> View<'_, Self> {
        self.block(0..self.rows(), columns)
    }
}

pub struct View<'a, M> {
    pub of: &'a M,
    /// As they are stored, before any transposing.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub is_transposed: bool,
}

/// Where in a matrix a product is added.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// From this row and the first column.
    Row(usize),
    /// From the first row and column. What lies above the diagonal may be left out.
    Lower,
}

impl<M> Clone for View<'_, M> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), columns: self.columns.clone(), ..*self }
    }
}

impl<M> View<'_, M> {
    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        let (rows, columns) = (self.rows.len(), self.columns.len());
        if self.is_transposed { (columns, rows) } else { (rows, columns) }
    }
}

/// `0..size` in runs of `width`, the last of which may be shorter.
pub fn strips(size: usize, width: usize) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
    (0..size).step_by(width).map(move |first| first..size.min(first + width))
}

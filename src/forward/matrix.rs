//! Matrices laid out for fast products. Activations have a column for each token.

use faer::{ColMut, Mat, MatMut};
use rayon::prelude::*;

/// Zeros. Columns are an odd number of cache lines apart: at the usual powers of two they evict
/// each other, and products run at two thirds of the speed.
pub fn padded(rows: usize, columns: usize) -> Mat<f32> {
    let mut matrix = Mat::with_capacity((rows.div_ceil(16) | 1) * 16, columns);
    matrix.resize_with(rows, columns, |_, _| 0.0);
    matrix
}

pub fn slice_of(column: ColMut<'_, f32>) -> &mut [f32] {
    column.try_as_col_major_mut().expect("columns are contiguous").as_slice_mut()
}

pub fn par_columns(matrix: MatMut<'_, f32>) -> impl IndexedParallelIterator<Item = &mut [f32]> {
    matrix.par_col_iter_mut().map(slice_of)
}

/// Memory for a matrix that is reused from batch to batch.
pub struct Buffer(Mat<f32>);

impl Default for Buffer {
    fn default() -> Self {
        Self(Mat::new())
    }
}

impl Buffer {
    /// It holds whatever was there.
    pub fn shaped(&mut self, rows: usize, columns: usize) -> MatMut<'_, f32> {
        if rows > self.0.nrows() || columns > self.0.ncols() {
            self.0 = padded(rows.max(self.0.nrows()), columns.max(self.0.ncols()));
        }
        self.0.get_mut(..rows, ..columns)
    }
}

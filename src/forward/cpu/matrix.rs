//! A column-major matrix laid out for fast products.

use faer::{MatMut, MatRef};
use rayon::prelude::*;

/// Floats in a cache line.
const LINE: usize = 16;

/// Columns start on cache lines, an odd number of them apart: at the usual powers of two they evict each other, and
/// products run at two thirds of the speed.
///
/// It aligns itself within a plain vector, since glibc cannot reuse a freed aligned block for another of the same size:
/// with faer's own matrices, the heap grows by a Hessian for each layer.
#[derive(Default)]
pub struct Matrix {
    storage: Vec<f32>,
    start: usize,
    rows: usize,
    columns: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::in_storage(vec![0.0; Self::storage_for(rows, columns)], rows, columns)
    }

    pub(super) fn storage_for(rows: usize, columns: usize) -> usize {
        stride_for(rows) * columns + LINE
    }

    /// It holds whatever the storage did.
    pub(super) fn in_storage(storage: Vec<f32>, rows: usize, columns: usize) -> Self {
        Self { start: storage.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE, storage, rows, columns }
    }

    pub(super) fn into_storage(self) -> Vec<f32> {
        self.storage
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn column(&self, column: usize) -> &[f32] {
        &self.storage[self.start + column * stride_for(self.rows)..][..self.rows]
    }

    pub fn column_mut(&mut self, column: usize) -> &mut [f32] {
        &mut self.storage[self.start + column * stride_for(self.rows)..][..self.rows]
    }

    pub fn par_columns_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        let (rows, stride) = (self.rows, stride_for(self.rows));
        self.storage[self.start..][..stride * self.columns]
            .par_chunks_mut(stride)
            .map(move |column| &mut column[..rows])
    }

    pub fn view(&self) -> MatRef<'_, f32> {
        let stride = stride_for(self.rows);
        let values = &self.storage[self.start..][..stride * self.columns];
        MatRef::from_column_major_slice(values, stride, self.columns).subrows(0, self.rows)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, f32> {
        let stride = stride_for(self.rows);
        let values = &mut self.storage[self.start..][..stride * self.columns];
        MatMut::from_column_major_slice_mut(values, stride, self.columns).subrows_mut(0, self.rows)
    }
}

/// On all threads, if there is enough for them.
pub fn copy_columns(from: MatRef<'_, f32>, to: MatMut<'_, f32>) {
    let each = (1usize << 16).div_ceil(from.nrows().max(1));
    to.par_col_chunks_mut(each).zip(from.par_col_chunks(each)).for_each(|(mut to, from)| to.copy_from(from));
}

fn stride_for(rows: usize) -> usize {
    (rows.div_ceil(LINE) | 1) * LINE
}

//! Products of plain matrices.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::activations::Pool;
use crate::forward::view::Place;

/// Columns that are transposed together: a cache line.
const TILE: usize = 16;

pub fn add([left, right]: [MatRef<'_, f32>; 2], scale: f32, sums: MatMut<'_, f32>, place: Place, pool: &Pool) {
    // A product is twice as fast when the right side's columns are contiguous.
    let copy = (right.row_stride() != 1).then(|| {
        let mut copy = pool.take(right.nrows(), right.ncols());
        copy.matrix.view_mut().par_col_chunks_mut(TILE).zip(right.par_col_chunks(TILE)).for_each(|(mut to, from)| {
            for (row, values) in from.row_iter().enumerate() {
                to.as_mut().row_mut(row).iter_mut().zip(values.iter()).for_each(|(to, value)| *to = *value);
            }
        });
        copy
    });
    let (right, threads) = (copy.as_ref().map_or(right, |copy| copy.matrix.view()), Par::rayon(0));
    let Place::Row(first) = place else {
        let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        let ((square, below), (top, rest)) = (sums.split_at_row_mut(right.ncols()), left.split_at_row(right.ncols()));
        triangular::matmul(square, lower, Accum::Add, top, whole, right, whole, scale, threads);
        return matmul(below, Accum::Add, rest, right, scale, threads);
    };
    matmul(sums.submatrix_mut(first, 0, left.nrows(), right.ncols()), Accum::Add, left, right, scale, threads);
}

/// Of each column.
pub fn squares(matrix: MatRef<'_, f32>) -> Vec<f32> {
    if matrix.row_stride() == 1 {
        return matrix.par_col_iter().map(|column| column.squared_norm_l2()).collect();
    }
    let mut sums = vec![0.0; matrix.ncols()];
    sums.par_chunks_mut(16 * TILE).zip(matrix.par_col_chunks(16 * TILE)).for_each(|(sums, part)| {
        part.row_iter().for_each(|row| sums.iter_mut().zip(row.iter()).for_each(|(sum, value)| *sum += value * value));
    });
    sums
}

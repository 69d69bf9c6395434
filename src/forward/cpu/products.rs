//! Products of plain matrices.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef, Par, RowMut, unzip, zip};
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

/// Each column has as many runs as `sums` has rows.
pub fn add_dots([left, right]: [MatRef<'_, f32>; 2], sums: MatMut<'_, f32>) {
    let (run, each) = (left.nrows() / sums.nrows(), if left.row_stride() == 1 { TILE } else { 16 * TILE });
    let parts = (sums.par_col_chunks_mut(each), left.par_col_chunks(each), right.par_col_chunks(each));
    parts.into_par_iter().for_each(|(mut sums, left, right)| {
        for index in 0..sums.nrows() {
            let [left, right] = [left, right].map(|factor| factor.subrows(index * run, run));
            let mut dots = vec![0.0; left.ncols()];
            if left.row_stride() == 1 {
                dots.iter_mut().enumerate().for_each(|(j, dot)| *dot = left.col(j).transpose() * right.col(j));
            } else {
                for (left, right) in left.row_iter().zip(right.row_iter()) {
                    zip!(RowMut::from_slice_mut(&mut dots), left, right).for_each(|unzip!(dot, a, b)| *dot += a * b);
                }
            }
            sums.as_mut().row_mut(index).iter_mut().zip(dots).for_each(|(sum, dot)| *sum += dot);
        }
    });
}

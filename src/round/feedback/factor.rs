//! The factored Hessian, and the order in which columns are rounded.

use rayon::prelude::*;

use crate::calibrate::{Cholesky, STRIP};
use crate::error::Result;
use crate::format::Format;
use crate::format::codebook::RUN;
use crate::forward::cpu::Matrix;
use crate::forward::{Shaped, TrainingBackend};

/// `H = L D L^T`, as far as rounding needs it within a strip.
pub struct LdlFactor {
    /// The columns, the least important first. Rounding starts at the other end.
    pub order: Vec<usize>,
    /// `L`'s squares on the diagonal, each column divided by its diagonal entry.
    pub squares: Vec<Matrix>,
    /// In that order, what an error in a column costs with feedback.
    pub pivots: Vec<f32>,
    /// What it costs without, in the matrix's own order.
    pub plain_costs: Vec<f32>,
}

impl LdlFactor {
    /// Also returns `L` in that order, without its squares.
    /// `damping` is a share of the median diagonal. None if no damping helps.
    pub fn new<M: Shaped>(
        backend: &impl TrainingBackend<Matrix = M>,
        hessian: &Matrix,
        damping: f32,
        format: &Format,
    ) -> Result<Option<(Self, Cholesky<M>)>> {
        let rotated = format.rotate_input.map(|rotate| rotated(hessian, rotate));
        let hessian = rotated.as_ref().unwrap_or(hessian);
        // Columns that are rounded together stay together.
        let (size, run) = (hessian.rows(), if format.scheme().is_some() { RUN } else { 1 });
        let diagonal = Vec::from_iter((0..size).map(|column| hessian.column(column)[column]));
        let of_run = |column: usize| diagonal[column / run * run..][..run].iter().sum::<f32>();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| of_run(a).total_cmp(&of_run(b)));
        let Some(mut cholesky) = Cholesky::new(backend, hessian, (&order, STRIP), damping)? else { return Ok(None) };

        let (mut squares, mut pivots) = (std::mem::take(&mut cholesky.squares), Vec::new());
        for square in &mut squares {
            for j in 0..square.rows() {
                let root = square.column(j)[j];
                square.column_mut(j)[j..].iter_mut().for_each(|value| *value /= root);
                pivots.push(root * root);
            }
        }
        let mut plain_costs = diagonal;
        order.iter().zip(&pivots).for_each(|(&column, &pivot)| plain_costs[column] = plain_costs[column].max(pivot));
        Ok(Some((Self { order, squares, pivots, plain_costs }, cholesky)))
    }

    /// What an error in each column costs once the others have made up for it.
    pub fn costs(&self) -> Vec<f32> {
        let Self { order, pivots, .. } = self;
        let mut costs = vec![0.0; order.len()];
        order.iter().zip(pivots).for_each(|(&column, &pivot)| costs[column] = pivot);
        costs
    }

    /// What an error in column `i` adds to the term of column `j`, which is earlier in the same strip.
    pub fn coefficient(&self, i: usize, j: usize) -> f32 {
        self.squares[j / STRIP].column(j % STRIP)[i % STRIP]
    }

    /// What an error in column `i` costs within its run, leaving out the cross terms.
    pub fn cost_in_run(&self, i: usize) -> f32 {
        (i / RUN * RUN..=i).map(|j| self.pivots[j] * self.coefficient(i, j).powi(2)).sum()
    }
}

/// Formats that give the same here can share a factor.
pub fn feedback_kind(format: &Format) -> (Option<&'static str>, bool) {
    (format.rotate_input.map(|_| format.name()), format.scheme().is_some())
}

/// The Hessian of inputs that are rotated as the weights are.
fn rotated(hessian: &Matrix, rotate: fn(&mut [f32])) -> Matrix {
    const TILE: usize = 16;
    let one_side = |matrix: &Matrix| {
        let mut turned = Matrix::zeros(matrix.rows(), matrix.rows());
        let tiles = turned.view_mut().par_col_chunks_mut(TILE).zip(matrix.view().par_row_chunks(TILE));
        tiles.for_each(|(mut to, from)| to.copy_from(from.transpose()));
        turned.par_columns_mut().for_each(rotate);
        turned
    };
    one_side(&one_side(hessian))
}

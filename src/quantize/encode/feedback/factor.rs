//! The factored Hessian, and the order in which columns are rounded.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{Mat, MatRef, Par};
use rayon::prelude::*;

use crate::calibrate::Hessian;
use crate::format::Format;
use crate::format::codebook::RUN;
use crate::format::measure::median;
use crate::forward::cpu::Matrix;

/// How much damping rises each time that the Hessian turns out to be singular, and how often.
const RETRY_FACTOR: f32 = 10.0;
const TRIES: i32 = 4;
/// Each column is also damped by this share of its own diagonal entry. Columns with huge activations are
/// nearly copies of each other, and f32 could not tell them apart without it.
const OWN_SHARE: f32 = 0.001;

/// Damping keeps feedback from fitting the accidents of the text, which grow with the columns that it has for each
/// token. A tied embedding is also looked up, where feedback only adds to the error, so it is damped more.
pub fn damping(hessian: &Hessian, is_looked_up: bool) -> f32 {
    (if is_looked_up { 0.25 } else { 0.1 }) + 3.0 * hessian.lower.rows() as f32 / hessian.effective_tokens
}

/// The factored Hessian of one matrix's inputs.
pub struct ErrorFeedback {
    /// The columns, the least important first. Rounding starts at the other end.
    pub(super) order: Vec<usize>,
    /// `L` in that order, each column divided by its diagonal.
    pub(super) lower: Matrix,
    /// In that order, what an error in a column costs with feedback, and without.
    pub(super) pivots: Vec<f32>,
    pub(super) diagonal: Vec<f32>,
}

impl ErrorFeedback {
    /// `hessian` is a lower triangle, and `damping` a share of its median diagonal. None if no damping helps.
    pub fn new(hessian: MatRef<'_, f32>, damping: f32, format: &Format) -> Option<Self> {
        let rotated = format.rotate_input.map(|rotate| rotated(hessian, rotate));
        let hessian = rotated.as_ref().map_or(hessian, Mat::as_ref);
        // Columns that are rounded together stay together.
        let (size, run) = (hessian.nrows(), if format.scheme().is_some() { RUN } else { 1 });
        let of_run = |column: usize| (0..run).map(|i| hessian.diagonal()[column / run * run + i]).sum::<f32>();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| of_run(a).total_cmp(&of_run(b)));
        let diagonal: Vec<_> = order.iter().map(|&column| hessian[(column, column)]).collect();
        let typical = median(&diagonal).max(diagonal.iter().copied().fold(0.0, f32::max) * 1e-12);

        let mut lower = Matrix::zeros(size, size);
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(size, Par::rayon(0), Default::default()));
        let factors = |boost: f32| {
            lower.par_columns_mut().enumerate().for_each(|(j, column)| {
                for i in j..size {
                    column[i] = hessian[(order[i].max(order[j]), order[i].min(order[j]))];
                }
                column[j] += boost * (damping * typical + OWN_SHARE * diagonal[j]);
            });
            let stack = MemStack::new(&mut scratch);
            cholesky_in_place(lower.view_mut(), Default::default(), Par::rayon(0), stack, Default::default()).is_ok()
                && (0..size).all(|j| lower.column(j)[j].is_normal())
        };
        (0..TRIES).map(|attempt| RETRY_FACTOR.powi(attempt)).any(factors).then_some(())?;

        let pivots = (0..size).map(|j| lower.column(j)[j].powi(2)).collect();
        for j in 0..size {
            let inverse = lower.column(j)[j].recip();
            lower.column_mut(j)[j..].iter_mut().for_each(|value| *value *= inverse);
        }
        Some(Self { order, lower, pivots, diagonal })
    }

    /// Formats that give the same here can share a factor.
    pub fn kind(format: &Format) -> (Option<&'static str>, bool) {
        (format.rotate_input.map(|_| format.name()), format.scheme().is_some())
    }

    /// What an error in each column costs once the others have made up for it.
    pub fn costs(&self) -> Vec<f32> {
        let mut costs = vec![0.0; self.order.len()];
        self.order.iter().zip(&self.pivots).for_each(|(&column, &pivot)| costs[column] = pivot);
        costs
    }
}

/// The Hessian of inputs that are rotated as the weights are. Takes and gives a lower triangle.
fn rotated(hessian: MatRef<'_, f32>, rotate: fn(&mut [f32])) -> Mat<f32> {
    let size = hessian.nrows();
    let mut rotated = Mat::from_fn(size, size, |i, j| hessian[(i.max(j), i.min(j))]);
    for _side in 0..2 {
        (0..size).for_each(|j| rotate(rotated.col_as_slice_mut(j)));
        rotated = rotated.transpose().to_owned();
    }
    rotated
}

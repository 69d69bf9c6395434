//! Factoring a damped Hessian as `L * L^T`, and solving with it. The backend does the products between strips of columns,
//! which is nearly all the work, and the CPU each strip's square on the diagonal.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{MatRef, Par};
use rayon::prelude::*;

use crate::error::Result;
use crate::format::measure::median;
use crate::forward::cpu::Matrix;
use crate::forward::{Place, Shaped, TrainingBackend, strips};

pub const STRIP: usize = 256;
/// How much damping rises each time that the Hessian turns out to be singular, and how often.
const RETRY_FACTOR: f32 = 10.0;
const TRIES: i32 = 4;
/// Each column is also damped by this share of its own diagonal entry. Columns with huge activations are
/// nearly copies of each other, and f32 could not tell them apart without it.
const OWN_SHARE: f32 = 0.001;

pub struct Cholesky<M> {
    pub strips: Vec<Strip<M>>,
    /// Each strip's lower triangle on the diagonal.
    pub squares: Vec<Matrix>,
}

pub struct Strip<M> {
    pub columns: Range<usize>,
    /// The rows of `L` under the square.
    pub below: M,
    pub inverse_square: M,
}

impl<M: Shaped> Cholesky<M> {
    /// Of `hessian` with its rows and columns in `order`, in strips of `width`. `damping` is a share of the median diagonal. None if
    /// no damping helps.
    pub fn new(
        backend: &impl TrainingBackend<Matrix = M>,
        hessian: &Matrix,
        (order, width): (&[usize], usize),
        damping: f32,
    ) -> Result<Option<Self>> {
        let diagonal = Vec::from_iter(order.iter().map(|&column| hessian.column(column)[column]));
        let typical = median(&diagonal).max(diagonal.iter().copied().fold(0.0, f32::max) * 1e-12);
        for boost in (0..TRIES).map(|attempt| RETRY_FACTOR.powi(attempt)) {
            let added = Vec::from_iter(diagonal.iter().map(|own| boost * (damping * typical + OWN_SHARE * own)));
            if let Some(factor) = Self::attempt(backend, hessian, (order, width), &added)? {
                return Ok(Some(factor));
            }
        }
        Ok(None)
    }

    fn attempt(
        backend: &impl TrainingBackend<Matrix = M>,
        hessian: &Matrix,
        (order, width): (&[usize], usize),
        added: &[f32],
    ) -> Result<Option<Self>> {
        let (size, mut factor) = (order.len(), Self { strips: Vec::new(), squares: Vec::new() });
        let mut gathered = Matrix::zeros(size, width.min(size));
        for columns in strips(size, width) {
            let (start, width) = (columns.start, columns.len());
            gathered.par_columns_mut().zip(columns.clone()).for_each(|(values, j)| {
                let column = hessian.column(order[j]);
                values.iter_mut().zip(&order[start..]).for_each(|(value, &row)| *value = column[row]);
                values[j - start] += added[j];
            });
            let mut strip = backend.upload(gathered.view().submatrix(0, 0, size - start, width));
            for Strip { columns: earlier, below, .. } in &factor.strips {
                let first = start - earlier.end;
                let factors =
                    [below.some_rows(first..below.rows()), below.some_rows(first..first + width).transposed()];
                backend.add_product(factors, -1.0, &mut strip, Place::Row(0));
            }

            let mut square = Matrix::zeros(width, width);
            backend.download(&backend.copy(strip.some_rows(0..width)), square.view_mut())?;
            let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(width, Par::Seq, Default::default()));
            let stack = MemStack::new(&mut scratch);
            let factored =
                cholesky_in_place(square.view_mut(), Default::default(), Par::Seq, stack, Default::default());
            if factored.is_err() || !(0..width).all(|j| square.column(j)[j].is_normal()) {
                return Ok(None);
            }
            let inverse_square = backend.upload(inverse(square.view()).view());
            let below = backend.product([strip.some_rows(width..size - start), inverse_square.whole().transposed()]);
            factor.strips.push(Strip { columns, below, inverse_square });
            factor.squares.push(square);
        }
        Ok(Some(factor))
    }

    /// Replaces `sides` with `H^-1 * sides`.
    pub fn solve(&self, backend: &impl TrainingBackend<Matrix = M>, sides: &mut M) {
        for Strip { columns, below, inverse_square } in &self.strips {
            let solved = backend.product([inverse_square.whole(), sides.some_rows(columns.clone())]);
            backend.copy_to(solved.whole(), sides, (columns.start, 0));
            backend.add_product([below.whole(), solved.whole()], -1.0, sides, Place::Row(columns.end));
        }
        for Strip { columns, below, inverse_square } in self.strips.iter().rev() {
            let mut own = backend.copy(sides.some_rows(columns.clone()));
            let factors = [below.whole().transposed(), sides.some_rows(columns.end..sides.rows())];
            backend.add_product(factors, -1.0, &mut own, Place::Row(0));
            let solved = backend.product([inverse_square.whole().transposed(), own.whole()]);
            backend.copy_to(solved.whole(), sides, (columns.start, 0));
        }
    }
}

fn inverse(lower: MatRef<'_, f32>) -> Matrix {
    let mut inverse = Matrix::zeros(lower.nrows(), lower.ncols());
    invert_lower_triangular(inverse.view_mut(), lower, Par::Seq);
    inverse
}

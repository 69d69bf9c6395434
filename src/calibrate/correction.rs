//! Making up for the matrices that are already quantized, as GPTAQ (Li and others) and Qronos (Zhang and others) do.
//!
//! A matrix `W` meets inputs `a` in the original and `aq` in the quantized model, so its outputs miss by `W (a - aq)`, and
//! by the residual stream's error too if it adds to that. The least-squares cure is to add `mean(miss aq^T) H^-1` to `W`.

use std::ops::Range;

use faer::{MatMut, MatRef};

use super::cholesky::{Cholesky, STRIP};
use super::hessian::Hessian;
use super::observer::ActivationError;
use crate::error::Result;
use crate::forward::{Shaped, TrainingBackend};

/// The whole cure fits the accidents of the text.
const STRENGTH: f32 = 0.5;

/// `H^-1 * mean(aq error^T)`, for either kind of error.
pub struct Correction<M>(ActivationError<M>);

impl<M: Shaped> Correction<M> {
    /// `products` has that mean, once it is multiplied by `scale`.
    pub(super) fn new(
        backend: &impl TrainingBackend<Matrix = M>,
        hessian: &Hessian,
        products: ActivationError<M>,
        scale: f32,
    ) -> Result<Option<Self>> {
        let order = Vec::from_iter(0..hessian.values.rows());
        let Some(factor) = Cholesky::new(backend, &hessian.values, (&order, STRIP), hessian.damping(false))? else {
            return Ok(None);
        };
        let mut products = products.map(|sides| backend.scale(sides, &[STRENGTH * scale]));
        factor.solve(backend, products.matrix_mut());
        let is_finite = backend.squares(products.matrix().whole())?.iter().all(|sum| sum.is_finite());
        Ok(is_finite.then_some(Self(products)))
    }

    /// Corrects these rows of a matrix, which lie end to end in `weights`.
    pub fn apply(
        &self,
        backend: &impl TrainingBackend<Matrix = M>,
        rows: Range<usize>,
        weights: &mut [f32],
    ) -> Result<()> {
        let (count, length) = (rows.len(), weights.len() / rows.len());
        let mut corrected = backend.upload(MatRef::from_column_major_slice(weights, length, count));
        let shift = match &self.0 {
            ActivationError::Inputs(mixing) => backend.fast_product([mixing.whole(), corrected.whole()]),
            ActivationError::Outputs(shifts) => backend.copy(shifts.some_columns(rows)),
        };
        backend.add(&shift, 1.0, &mut corrected);
        backend.download(&corrected, MatMut::from_column_major_slice_mut(weights, length, count))
    }
}

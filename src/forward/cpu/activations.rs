//! A batch of activations, and the pool that reuses their memory.

use std::sync::{Arc, Mutex};

use faer::MatRef;
use rayon::prelude::*;

use super::matrix::Matrix;
use crate::base::lock::locked;
use crate::forward::view::{Shaped, View};

/// Memory that activations return to when they are dropped, which spares a page fault for every page of every batch.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<f32>>>>);

pub struct Activations {
    /// A column for each token.
    pub matrix: Matrix,
    pub width: usize,
    pub tokens: usize,
    pool: Pool,
}

impl Pool {
    /// They hold whatever was there.
    pub fn take(&self, width: usize, tokens: usize) -> Activations {
        let mut free = locked(&self.0);
        free.sort_by_key(Vec::len);
        let matrix = match free.iter().position(|storage| storage.len() >= Matrix::storage_for(width, tokens)) {
            Some(smallest) => Matrix::in_storage(free.remove(smallest), width, tokens),
            None => {
                // The new one takes the place of one that is too small, so that the pool does not grow.
                free.pop();
                Matrix::zeros(width, tokens)
            }
        };
        Activations { matrix, width, tokens, pool: self.clone() }
    }
}

impl Drop for Activations {
    fn drop(&mut self) {
        if let Ok(mut free) = self.pool.0.lock() {
            free.push(std::mem::take(&mut self.matrix).into_storage());
        }
    }
}

impl Shaped for Activations {
    fn rows(&self) -> usize {
        self.width
    }

    fn columns(&self) -> usize {
        self.tokens
    }
}

impl<'a> View<'a, Activations> {
    pub(super) fn get(self) -> MatRef<'a, f32> {
        let block = self.of.matrix.view().get(self.rows, self.columns);
        if self.is_transposed { block.transpose() } else { block }
    }
}

impl Activations {
    pub fn token(&self, token: usize) -> &[f32] {
        self.matrix.column(token)
    }

    pub fn token_mut(&mut self, token: usize) -> &mut [f32] {
        self.matrix.column_mut(token)
    }

    pub fn par_tokens_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        self.matrix.par_columns_mut()
    }
}

//! The gradients by a tape's matrices, while it is unwound.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::Range;

use crate::arch::{Embedding, Linear, Norm};
use crate::error::Result;
use crate::forward::training::TrainingBackend;
use crate::forward::view::{Place, Shaped, strips};

/// Decoded at once. As floats, they are within the binding that every adapter has.
const SLAB_WEIGHTS: usize = 30 << 20;

/// A matrix on a tape. Adding to one does not change it.
pub type Id = usize;

/// One use of a matrix. The gradient by its weights is `of_outputs` times the transpose of `inputs`.
pub struct Product<'a, M> {
    pub linear: &'a Linear,
    pub inputs: &'a M,
    /// By the weights' own products, before any scale or bias.
    pub of_outputs: &'a M,
    /// By the inputs, through this matrix alone.
    pub of_inputs: &'a M,
}

pub trait GradientObserver<M> {
    fn product(&mut self, product: &Product<'_, M>) -> Result<()>;

    /// `gradient` is by its results.
    fn norm(&mut self, _norm: &Norm, _inputs: &M, _gradient: &M) -> Result<()> {
        Ok(())
    }

    /// `gradients` are by the part of each token's row that the embedding takes.
    fn look_up(&mut self, _embedding: &Embedding, _tokens: &[u32], _gradients: &M) -> Result<()> {
        Ok(())
    }
}

pub struct Gradients<'a, B: TrainingBackend> {
    pub backend: &'a B,
    pub observer: &'a mut dyn GradientObserver<B::Matrix>,
    by_id: HashMap<Id, B::Matrix>,
}

/// Its rows, in runs that can be decoded at once.
pub fn slabs(linear: &Linear) -> impl Iterator<Item = Range<usize>> + use<> {
    strips(linear.outputs(), (SLAB_WEIGHTS / linear.inputs()).max(1))
}

impl<'a, B: TrainingBackend> Gradients<'a, B> {
    pub fn new(backend: &'a B, observer: &'a mut dyn GradientObserver<B::Matrix>) -> Self {
        Self { backend, observer, by_id: HashMap::new() }
    }

    pub fn take(&mut self, id: Id) -> Option<B::Matrix> {
        self.by_id.remove(&id)
    }

    pub fn add(&mut self, id: Id, gradient: B::Matrix) {
        match self.by_id.entry(id) {
            Entry::Occupied(mut sum) => self.backend.add(&gradient, 1.0, sum.get_mut()),
            Entry::Vacant(place) => drop(place.insert(gradient)),
        }
    }

    /// To add to. A matrix of this shape that has none yet gets zeros.
    pub fn sum(&mut self, id: Id, (rows, columns): (usize, usize)) -> &mut B::Matrix {
        self.by_id.entry(id).or_insert_with(|| self.backend.zeros(rows, columns))
    }

    pub fn scaled(&self, gradient: B::Matrix, factor: f32) -> B::Matrix {
        if factor == 1.0 { gradient } else { self.backend.scale(gradient, &[factor]) }
    }

    pub fn look_up(&mut self, embedding: &Embedding, tokens: &[u32], gradient: B::Matrix) -> Result<()> {
        let gradient = self.scaled(gradient, embedding.scale);
        self.observer.look_up(embedding, tokens, &gradient)
    }

    /// Shows a product to the observer, and returns the gradient by its inputs.
    pub fn through(
        &mut self,
        linear: &Linear,
        scale: f32,
        inputs: &B::Matrix,
        of_results: B::Matrix,
    ) -> Result<B::Matrix> {
        let (backend, of_outputs) = (self.backend, &self.scaled(of_results, scale * linear.own_scale()?));
        let mut of_inputs = backend.zeros(inputs.rows(), inputs.columns());
        for rows in slabs(linear) {
            let weights = backend.decode(linear, rows.clone())?;
            backend.add_fast_product([weights.whole(), of_outputs.some_rows(rows)], 1.0, &mut of_inputs, Place::Row(0));
        }
        self.observer.product(&Product { linear, inputs, of_outputs, of_inputs: &of_inputs })?;
        Ok(of_inputs)
    }
}

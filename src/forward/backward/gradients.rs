//! The gradients by a tape's matrices, while it is unwound. They are on the host, and only their products with weights are not.

use std::collections::hash_map::{Entry, HashMap};

use faer::MatRef;
use rayon::prelude::*;

use crate::arch::{Embedding, Linear};
use crate::error::Result;
use crate::forward::backend::Backend;
use crate::forward::cpu::{Activations, Cpu, SLAB_WEIGHTS};
use crate::forward::view::{Place, Shaped, strips};

/// How many of a slab's rows a thread decodes at a time.
const PIECE_ROWS: usize = 64;

/// A matrix on a tape. Adding to one does not change it.
pub type Id = usize;

/// One use of a matrix. The gradient by its weights is `of_outputs` times the transpose of `inputs`.
pub struct Product<'a> {
    pub linear: &'a Linear,
    pub inputs: &'a Activations,
    /// By the weights' own products, before any scale or bias.
    pub of_outputs: &'a Activations,
    /// By the inputs, through this matrix alone.
    pub of_inputs: &'a Activations,
}

pub trait GradientObserver {
    fn product(&mut self, product: &Product<'_>);

    /// `gradients` are by the part of each token's row that the embedding takes.
    fn look_up(&mut self, embedding: &Embedding, tokens: &[u32], gradients: &Activations);
}

pub struct Gradients<'a, B> {
    backend: &'a B,
    pub cpu: Cpu,
    pub observer: &'a mut dyn GradientObserver,
    by_id: HashMap<Id, Activations>,
}

impl<'a, B: Backend> Gradients<'a, B> {
    pub fn new(backend: &'a B, observer: &'a mut dyn GradientObserver) -> Self {
        Self { backend, cpu: Cpu::default(), observer, by_id: HashMap::new() }
    }

    pub fn host(&self, matrix: &B::Matrix) -> Result<Activations> {
        self.cpu.fetch(self.backend, matrix)
    }

    pub fn take(&mut self, id: Id) -> Option<Activations> {
        self.by_id.remove(&id)
    }

    pub fn copy(&self, id: Id) -> Option<Activations> {
        self.by_id.get(&id).map(|gradient| self.cpu.duplicate(gradient))
    }

    pub fn add(&mut self, id: Id, gradient: Activations) {
        match self.by_id.entry(id) {
            Entry::Occupied(mut sum) => self.cpu.add(&gradient, 1.0, sum.get_mut()),
            Entry::Vacant(place) => drop(place.insert(gradient)),
        }
    }

    /// To add to. A matrix of this shape that has none yet gets zeros.
    pub fn sum(&mut self, id: Id, (rows, columns): (usize, usize)) -> &mut Activations {
        self.by_id.entry(id).or_insert_with(|| self.cpu.zeros(rows, columns))
    }

    /// Shows a product to the observer, and returns the gradient by its inputs.
    pub fn through(
        &mut self,
        linear: &Linear,
        scale: f32,
        inputs: &B::Matrix,
        of_results: Activations,
    ) -> Result<Activations> {
        let (backend, width) = (self.backend, linear.inputs());
        let of_outputs = &self.cpu.scale(of_results, &[scale * linear.own_scale()?]);
        let (uploaded, mut sums) = (backend.upload(of_outputs.matrix.view()), backend.zeros(width, inputs.columns()));
        for rows in strips(linear.outputs(), (SLAB_WEIGHTS / width).max(1)) {
            let (mut slab, first) = (vec![0.0; rows.len() * width], (linear.rows.start + rows.start) * width);
            slab.par_chunks_mut(PIECE_ROWS * width).enumerate().try_for_each(|(index, piece)| {
                let start = first + index * PIECE_ROWS * width;
                linear.weight.values(start..start + piece.len()).map(|values| piece.copy_from_slice(&values))
            })?;
            let transposed = backend.upload(MatRef::from_column_major_slice(&slab, width, rows.len()));
            backend.add_product([transposed.whole(), uploaded.some_rows(rows)], 1.0, &mut sums, Place::Row(0));
        }
        let (inputs, of_inputs) = (&self.host(inputs)?, self.host(&sums)?);
        self.observer.product(&Product { linear, inputs, of_outputs, of_inputs: &of_inputs });
        Ok(of_inputs)
    }
}

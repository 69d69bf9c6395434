//! A backend that runs each op on another, and notes how to take gradients back through it. It takes one batch of whole chunks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use faer::{MatMut, MatRef};
use rayon::prelude::*;

use super::gradients::{Gradients, Id};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, Router, Scoring, StateSpace};
use crate::base::lock::locked;
use crate::error::Result;
use crate::forward::backend::{Backend, Mask, Positions, RopeTable};
use crate::forward::cache_types::CacheCodec;
use crate::forward::cpu::{Cpu, Scan, adjoints};
use crate::forward::parts::{self, Route};
use crate::forward::training::TrainingBackend;
use crate::forward::view::{Shaped, View};
use crate::model::Tensor;
use crate::ops::InputPrecision;

pub struct Traced<M> {
    pub id: Id,
    pub value: M,
}

/// From the gradient by an op's result, it adds to those by the op's inputs. If the op added to its result, whose gradient
/// earlier steps then need too, it gives that back.
type Adjoint<'a, B, M> = Box<dyn FnOnce(&mut Gradients<'_, B>, M) -> Result<Option<M>> + Send + 'a>;

struct Step<'a, B: TrainingBackend> {
    result: Id,
    adjoint: Adjoint<'a, B, B::Matrix>,
}

pub struct Tape<'a, B: TrainingBackend> {
    backend: &'a B,
    steps: Mutex<Vec<Step<'a, B>>>,
    next_id: AtomicUsize,
    saved_bytes: AtomicUsize,
}

impl<M: Shaped> Shaped for Traced<M> {
    fn rows(&self) -> usize {
        self.value.rows()
    }

    fn columns(&self) -> usize {
        self.value.columns()
    }
}

fn untraced<M>(View { of, rows, columns, is_transposed }: View<'_, Traced<M>>) -> View<'_, M> {
    View { of: &of.value, rows, columns, is_transposed }
}

impl<'a, B: TrainingBackend> Tape<'a, B> {
    pub fn new(backend: &'a B) -> Self {
        Self { backend, steps: Mutex::default(), next_id: AtomicUsize::new(0), saved_bytes: AtomicUsize::new(0) }
    }

    /// Of the activations that it holds.
    pub fn saved_bytes(&self) -> usize {
        self.saved_bytes.load(Ordering::Relaxed)
    }

    pub fn leaf(&self, value: B::Matrix) -> Traced<B::Matrix> {
        Traced { id: self.next_id.fetch_add(1, Ordering::Relaxed), value }
    }

    /// Afterwards, `gradients` has those by the leaves.
    pub fn unwind(&self, gradients: &mut Gradients<'_, B>) -> Result<()> {
        let steps = std::mem::take(&mut *locked(&self.steps));
        for Step { result, adjoint } in steps.into_iter().rev() {
            if let Some(gradient) = gradients.take(result)
                && let Some(still_needed) = adjoint(gradients, gradient)?
            {
                gradients.add(result, still_needed);
            }
        }
        Ok(())
    }

    /// Also returns each expert's share in each token, which is zero where it is not chosen.
    pub fn route(&self, router: &Router, logits: &Traced<B::Matrix>) -> Result<(Vec<Route>, Traced<B::Matrix>)> {
        let (values, count) = (self.backend.to_vec(&logits.value)?, logits.rows());
        let (routes, mut shares) = (parts::route(router, &values)?, vec![0.0; values.len()]);
        for (expert, Route { tokens, weights }) in routes.iter().enumerate() {
            tokens.iter().zip(weights).for_each(|(token, &weight)| shares[token * count + expert] = weight);
        }
        let value = self.backend.upload(MatRef::from_column_major_slice(&shares, count, logits.columns()));
        let (router, id) = (router.clone(), logits.id);
        let shares = self.made(value, move |all, gradient| {
            let mut gradient = Cpu::default().fetch(all.backend, &gradient)?;
            let of_tokens = values.par_chunks(count).zip(shares.par_chunks(count));
            gradient.par_tokens_mut().zip(of_tokens).for_each(|(gradient, (logits, shares))| {
                parts::route_adjoint(&router, logits, shares, gradient);
            });
            all.add(id, all.backend.upload(gradient.matrix.view()));
            Ok(())
        });
        Ok((routes, shares))
    }

    fn made(
        &self,
        value: B::Matrix,
        adjoint: impl FnOnce(&mut Gradients<'_, B>, B::Matrix) -> Result<()> + Send + 'a,
    ) -> Traced<B::Matrix> {
        let result = self.leaf(value);
        let adjoint = Box::new(|all: &mut Gradients<'_, B>, gradient| adjoint(all, gradient).map(|()| None));
        locked(&self.steps).push(Step { result: result.id, adjoint });
        result
    }

    fn added_to(&self, sums: Id, adjoint: impl FnOnce(&mut Gradients<'_, B>, &B::Matrix) + Send + 'a) {
        let adjoint = Box::new(|all: &mut Gradients<'_, B>, gradient| {
            adjoint(all, &gradient);
            Ok(Some(gradient))
        });
        locked(&self.steps).push(Step { result: sums, adjoint });
    }

    /// For an op whose adjoint needs its inputs, and gives a gradient for each.
    fn made_from<const N: usize>(
        &self,
        inputs: [&Traced<B::Matrix>; N],
        value: B::Matrix,
        adjoint: impl FnOnce(&B, [&B::Matrix; N], B::Matrix) -> Result<[B::Matrix; N]> + Send + 'a,
    ) -> Traced<B::Matrix> {
        let inputs = inputs.map(|input| self.saved(input));
        self.made(value, move |all, gradient| {
            let gradients = adjoint(all.backend, inputs.each_ref().map(|input| &input.value), gradient)?;
            inputs.iter().zip(gradients).for_each(|(input, gradient)| all.add(input.id, gradient));
            Ok(())
        })
    }

    /// A copy that outlasts any change to the original.
    fn saved(&self, matrix: &Traced<B::Matrix>) -> Traced<B::Matrix> {
        self.saved_bytes.fetch_add(size_of::<f32>() * matrix.rows() * matrix.columns(), Ordering::Relaxed);
        Traced { id: matrix.id, value: self.backend.duplicate(&matrix.value) }
    }
}

impl<B: TrainingBackend> Backend for Tape<'_, B> {
    type Matrix = Traced<B::Matrix>;

    fn input_precision(&self) -> InputPrecision {
        self.backend.input_precision()
    }

    fn release_weights(&self) {
        self.backend.release_weights();
    }

    fn zeros(&self, rows: usize, columns: usize) -> Self::Matrix {
        self.leaf(self.backend.zeros(rows, columns))
    }

    fn upload_to(&self, values: MatRef<'_, f32>, to: &mut Self::Matrix, first: usize) {
        self.backend.upload_to(values, &mut to.value, first);
    }

    fn download(&self, from: &Self::Matrix, to: MatMut<'_, f32>) -> Result<()> {
        self.backend.download(&from.value, to)
    }

    /// In whole chunks, parts copy only to where there are zeros. So this is an addition.
    fn copy_to(&self, from: View<'_, Self::Matrix>, to: &mut Self::Matrix, (row, column): (usize, usize)) {
        let (id, shape, corner) = (from.of.id, from.of.whole().shape(), (from.rows.start, from.columns.start));
        let (rows, columns) = from.shape();
        self.backend.copy_to(untraced(from), &mut to.value, (row, column));
        self.added_to(to.id, move |all, gradient| {
            let (backend, block) = (all.backend, gradient.block(row..row + rows, column..column + columns));
            backend.add_at(&backend.copy(block), all.sum(id, shape), corner);
        });
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<Self::Matrix> {
        let value = self.backend.embed(embedding, tokens, positions)?;
        let (embedding, tokens) = (embedding.clone(), tokens.to_vec());
        Ok(self.made(value, move |all, gradient| all.look_up(&embedding, &tokens, gradient)))
    }

    fn norm(&self, norm: &Norm, inputs: &Self::Matrix) -> Result<Self::Matrix> {
        let (value, norm, inputs) = (self.backend.norm(norm, &inputs.value)?, norm.clone(), self.saved(inputs));
        Ok(self.made(value, move |all, gradient| {
            all.observer.norm(&norm, &inputs.value, &gradient)?;
            all.add(inputs.id, all.backend.norm_adjoint(&norm, &inputs.value, gradient)?);
            Ok(())
        }))
    }

    fn linear(&self, linear: &Linear, inputs: &Self::Matrix, scale: f32) -> Result<Self::Matrix> {
        let (value, linear, inputs) =
            (self.backend.linear(linear, &inputs.value, scale)?, linear.clone(), self.saved(inputs));
        Ok(self.made(value, move |all, gradient| {
            let of_inputs = all.through(&linear, scale, &inputs.value, gradient)?;
            all.add(inputs.id, of_inputs);
            Ok(())
        }))
    }

    fn add_linear(&self, linear: &Linear, inputs: &Self::Matrix, scale: f32, sums: &mut Self::Matrix) -> Result<()> {
        self.add(&self.linear(linear, inputs, scale)?, 1.0, sums);
        Ok(())
    }

    fn add(&self, values: &Self::Matrix, scale: f32, sums: &mut Self::Matrix) {
        self.backend.add(&values.value, scale, &mut sums.value);
        let id = values.id;
        self.added_to(sums.id, move |all, gradient| all.add(id, all.scaled(all.backend.duplicate(gradient), scale)));
    }

    fn scale(&self, Traced { id, value }: Self::Matrix, factors: &[f32]) -> Self::Matrix {
        let (value, factors) = (self.backend.scale(value, factors), factors.to_vec());
        self.made(value, move |all, gradient| {
            all.add(id, all.backend.scale(gradient, &factors));
            Ok(())
        })
    }

    fn scale_by(&self, values: Self::Matrix, factors: &Self::Matrix) -> Result<Self::Matrix> {
        let value = self.backend.scale_by(self.backend.duplicate(&values.value), &factors.value)?;
        Ok(self.made_from([&values, factors], value, |backend, [values, factors], gradient| {
            let of_factors = backend.dots([gradient.whole(), values.whole()]);
            Ok([backend.scale_by(gradient, factors)?, of_factors])
        }))
    }

    fn select(&self, values: &Self::Matrix, period: usize, part: Range<usize>) -> Self::Matrix {
        let (id, shape) = (values.id, values.whole().shape());
        self.made(self.backend.select(&values.value, period, part.clone()), move |all, gradient| {
            let backend = all.backend;
            backend.select_adjoint(&gradient, period, part, all.sum(id, shape));
            Ok(())
        })
    }

    fn rope(&self, table: &RopeTable, head_width: usize, Traced { id, value }: Self::Matrix) -> Self::Matrix {
        let backwards = RopeTable { turns: table.turns.iter().map(|&[sin, cos]| [-sin, cos]).collect(), ..*table };
        self.made(self.backend.rope(table, head_width, value), move |all, gradient| {
            all.add(id, all.backend.rope(&backwards, head_width, gradient));
            Ok(())
        })
    }

    /// Gradients go straight through.
    fn fake_quantize(&self, codec: CacheCodec, Traced { id, value }: Self::Matrix) -> Result<Self::Matrix> {
        Ok(Traced { id, value: self.backend.fake_quantize(codec, value)? })
    }

    fn attend(&self, heads: Heads, scoring: &Scoring, inputs: [&Self::Matrix; 3], mask: Mask) -> Result<Self::Matrix> {
        let Mask::Chunk(length) = mask else { unreachable!("a tape takes whole chunks") };
        let (value, scoring) =
            (self.backend.attend(heads, scoring, inputs.map(|input| &input.value), mask)?, scoring.clone());
        Ok(self.made_from(inputs, value, move |backend, inputs, gradient| {
            backend.attend_adjoint(heads, &scoring, inputs, length, &gradient)
        }))
    }

    fn convolve(&self, taps: &Tensor, inputs: &Self::Matrix, chunk_length: usize) -> Result<Self::Matrix> {
        let (value, taps, id) = (self.backend.convolve(taps, &inputs.value, chunk_length)?, taps.clone(), inputs.id);
        Ok(self.made(value, move |all, gradient| {
            // Its adjoint is the same convolution, over the tokens in reverse.
            let order = Vec::from_iter((0..gradient.columns()).rev());
            let convolved = all.backend.convolve(&taps, &all.backend.gather(&[gradient], &order), chunk_length)?;
            all.add(id, all.backend.gather(&[convolved], &order));
            Ok(())
        }))
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Self::Matrix; 3],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Self::Matrix> {
        let (value, net) =
            (self.backend.delta_rule(net, inputs.map(|input| &input.value), chunk_length, states)?, net.clone());
        Ok(self.made_from(inputs, value, move |backend, inputs, gradient| {
            let fetch = |matrix| Cpu::default().fetch(backend, matrix);
            let [mixed, betas, alphas] = inputs.map(fetch);
            let gradients = adjoints::delta_rule(&net, &[mixed?, betas?, alphas?], chunk_length, &fetch(&gradient)?)?;
            Ok(gradients.map(|gradient| backend.upload(gradient.matrix.view())))
        }))
    }

    fn scan(
        &self,
        part: &StateSpace,
        inputs: [&Self::Matrix; 2],
        chunk_length: usize,
        states: &mut Vec<f32>,
    ) -> Result<Self::Matrix> {
        let (value, part) =
            (self.backend.scan(part, inputs.map(|input| &input.value), chunk_length, states)?, part.clone());
        Ok(self.made_from(inputs, value, move |backend, inputs, gradient| {
            let fetch = |matrix| Cpu::default().fetch(backend, matrix);
            let [convolved, steps] = inputs.map(fetch);
            let gradients = Scan::new(&part, [&convolved?, &steps?])?.adjoint(chunk_length, &fetch(&gradient)?);
            Ok(gradients.map(|gradient| backend.upload(gradient.matrix.view())))
        }))
    }

    fn activate(&self, activation: Activation, up: Self::Matrix, gate: Option<Self::Matrix>) -> Self::Matrix {
        let (mut of_up, mut of_gate) = (self.saved(&up), gate.as_ref().map(|gate| self.saved(gate)));
        self.made(self.backend.activate(activation, up.value, gate.map(|gate| gate.value)), move |all, gradient| {
            let gate = of_gate.as_mut().map(|gate| &mut gate.value);
            all.backend.activate_adjoint(activation, &mut of_up.value, gate, &gradient);
            of_gate.into_iter().chain([of_up]).for_each(|Traced { id, value }| all.add(id, value));
            Ok(())
        })
    }

    fn gather(&self, batches: &[Self::Matrix], tokens: &[usize]) -> Self::Matrix {
        let [batch] = batches else { unreachable!("a tape takes one batch") };
        let (id, shape, tokens) = (batch.id, batch.whole().shape(), tokens.to_vec());
        self.made(self.backend.gather(std::slice::from_ref(&batch.value), &tokens), move |all, gradient| {
            let (backend, ones) = (all.backend, vec![1.0; tokens.len()]);
            backend.scatter_add(&gradient, &tokens, &ones, std::slice::from_mut(all.sum(id, shape)));
            Ok(())
        })
    }

    fn scatter_add(&self, values: &Self::Matrix, tokens: &[usize], weights: &[f32], batches: &mut [Self::Matrix]) {
        let [batch] = batches else { unreachable!("a tape takes one batch") };
        self.backend.scatter_add(&values.value, tokens, weights, std::slice::from_mut(&mut batch.value));
        let (id, tokens, weights) = (values.id, tokens.to_vec(), weights.to_vec());
        self.added_to(batch.id, move |all, gradient| {
            all.add(id, all.backend.scale(all.backend.gather(std::slice::from_ref(gradient), &tokens), &weights));
        });
    }
}

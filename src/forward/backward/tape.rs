//! A backend that runs each op on another, and notes how to take gradients back through it. It takes one batch of whole chunks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use faer::{MatMut, MatRef};
use rayon::prelude::*;

use super::gradients::{Gradients, Id};
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Norm, Router, Scoring};
use crate::base::lock::locked;
use crate::error::Result;
use crate::forward::backend::{Backend, Mask, Positions, RopeTable};
use crate::forward::cache_types::CacheCodec;
use crate::forward::cpu::{Activations, Cpu, adjoints};
use crate::forward::parts::{self, Route};
use crate::forward::view::{Place, Shaped, View};
use crate::model::Tensor;
use crate::ops::InputPrecision;

pub struct Traced<M> {
    pub id: Id,
    pub value: M,
}

/// From the gradient by an op's result, it adds to those by the op's inputs.
type Adjoint<'a, B> = Box<dyn FnOnce(&mut Gradients<'_, B>, Activations) -> Result<()> + Send + 'a>;

struct Step<'a, B> {
    result: Id,
    /// Whether it added to its result, whose gradient earlier steps then need too.
    accumulates: bool,
    adjoint: Adjoint<'a, B>,
}

pub struct Tape<'a, B> {
    backend: &'a B,
    steps: Mutex<Vec<Step<'a, B>>>,
    next_id: AtomicUsize,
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

impl<'a, B: Backend> Tape<'a, B> {
    pub fn new(backend: &'a B) -> Self {
        Self { backend, steps: Mutex::default(), next_id: AtomicUsize::new(0) }
    }

    pub fn leaf(&self, value: B::Matrix) -> Traced<B::Matrix> {
        Traced { id: self.next_id.fetch_add(1, Ordering::Relaxed), value }
    }

    /// Afterwards, `gradients` has those by the leaves.
    pub fn unwind(&self, gradients: &mut Gradients<'_, B>) -> Result<()> {
        let steps = std::mem::take(&mut *locked(&self.steps));
        for Step { result, accumulates, adjoint } in steps.into_iter().rev() {
            if let Some(gradient) = if accumulates { gradients.copy(result) } else { gradients.take(result) } {
                adjoint(gradients, gradient)?;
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
        let shares = self.made(value, move |all, mut gradient| {
            let of_tokens = values.par_chunks(count).zip(shares.par_chunks(count));
            gradient.par_tokens_mut().zip(of_tokens).for_each(|(gradient, (logits, shares))| {
                parts::route_adjoint(&router, logits, shares, gradient);
            });
            all.add(id, gradient);
            Ok(())
        });
        Ok((routes, shares))
    }

    fn made(
        &self,
        value: B::Matrix,
        adjoint: impl FnOnce(&mut Gradients<'_, B>, Activations) -> Result<()> + Send + 'a,
    ) -> Traced<B::Matrix> {
        let result = self.leaf(value);
        locked(&self.steps).push(Step { result: result.id, accumulates: false, adjoint: Box::new(adjoint) });
        result
    }

    fn added_to(&self, sums: Id, adjoint: impl FnOnce(&mut Gradients<'_, B>, Activations) -> Result<()> + Send + 'a) {
        locked(&self.steps).push(Step { result: sums, accumulates: true, adjoint: Box::new(adjoint) });
    }

    /// For an op whose adjoint needs its inputs, and gives a gradient for each.
    fn made_from<const N: usize>(
        &self,
        inputs: [Traced<B::Matrix>; N],
        value: B::Matrix,
        adjoint: impl FnOnce([Activations; N], Activations) -> Result<[Activations; N]> + Send + 'a,
    ) -> Traced<B::Matrix> {
        self.made(value, move |all, gradient| {
            let values = inputs.iter().map(|input| all.host(&input.value)).collect::<Result<Vec<_>>>()?;
            let Ok(values) = values.try_into() else { unreachable!("there is one for each") };
            inputs.iter().zip(adjoint(values, gradient)?).for_each(|(input, gradient)| all.add(input.id, gradient));
            Ok(())
        })
    }

    /// A copy that outlasts any change to the original.
    fn saved(&self, matrix: &Traced<B::Matrix>) -> Traced<B::Matrix> {
        Traced { id: matrix.id, value: self.backend.duplicate(&matrix.value) }
    }
}

impl<B: Backend> Backend for Tape<'_, B> {
    type Matrix = Traced<B::Matrix>;

    fn input_precision(&self) -> InputPrecision {
        self.backend.input_precision()
    }

    fn spare_bytes(&self) -> usize {
        self.backend.spare_bytes()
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
            let mut sums = all.sum(id, shape).matrix.view_mut().submatrix_mut(corner.0, corner.1, rows, columns);
            sums += gradient.matrix.view().submatrix(row, column, rows, columns);
            Ok(())
        });
    }

    /// Only statistics use this, so no gradient goes through it.
    fn add_product(&self, factors: [View<'_, Self::Matrix>; 2], scale: f32, sums: &mut Self::Matrix, place: Place) {
        self.backend.add_product(factors.map(untraced), scale, &mut sums.value, place);
    }

    fn squares(&self, of: View<'_, Self::Matrix>) -> Result<Vec<f32>> {
        self.backend.squares(untraced(of))
    }

    fn embed(&self, embedding: &Embedding, tokens: &[u32], positions: Positions) -> Result<Self::Matrix> {
        let value = self.backend.embed(embedding, tokens, positions)?;
        let (embedding, tokens) = (embedding.clone(), tokens.to_vec());
        Ok(self.made(value, move |all, gradient| {
            all.observer.look_up(&embedding, &tokens, &all.cpu.scale(gradient, &[embedding.scale]));
            Ok(())
        }))
    }

    fn norm(&self, norm: &Norm, inputs: &Self::Matrix) -> Result<Self::Matrix> {
        let (value, norm) = (self.backend.norm(norm, &inputs.value)?, norm.clone());
        Ok(self.made_from([self.saved(inputs)], value, move |[inputs], gradient| {
            Ok([adjoints::norm(&norm, inputs, gradient)?])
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
        self.added_to(sums.id, move |all, gradient| {
            all.add(id, all.cpu.scale(gradient, &[scale]));
            Ok(())
        });
    }

    fn scale(&self, Traced { id, value }: Self::Matrix, factors: &[f32]) -> Self::Matrix {
        let (value, factors) = (self.backend.scale(value, factors), factors.to_vec());
        self.made(value, move |all, gradient| {
            all.add(id, all.cpu.scale(gradient, &factors));
            Ok(())
        })
    }

    fn scale_by(&self, values: Self::Matrix, factors: &Self::Matrix) -> Result<Self::Matrix> {
        let inputs = [self.saved(&values), self.saved(factors)];
        let value = self.backend.scale_by(values.value, &factors.value)?;
        Ok(self.made_from(inputs, value, |inputs, gradient| Ok(adjoints::scale_by(inputs, gradient))))
    }

    fn select(&self, values: &Self::Matrix, period: usize, part: Range<usize>) -> Self::Matrix {
        let (id, shape) = (values.id, values.whole().shape());
        self.made(self.backend.select(&values.value, period, part.clone()), move |all, gradient| {
            adjoints::add_selected(&gradient, period, part, all.sum(id, shape));
            Ok(())
        })
    }

    fn rope(&self, table: &RopeTable, head_width: usize, Traced { id, value }: Self::Matrix) -> Self::Matrix {
        let backwards = RopeTable { turns: table.turns.iter().map(|&[sin, cos]| [-sin, cos]).collect(), ..*table };
        self.made(self.backend.rope(table, head_width, value), move |all, gradient| {
            all.add(id, all.cpu.rope(&backwards, head_width, gradient));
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
        Ok(self.made_from(inputs.map(|input| self.saved(input)), value, move |inputs, gradient| {
            adjoints::attend(heads, &scoring, &inputs, length, &gradient)
        }))
    }

    fn convolve(&self, taps: &Tensor, inputs: &Self::Matrix, chunk_length: usize) -> Result<Self::Matrix> {
        let (value, taps, id) = (self.backend.convolve(taps, &inputs.value, chunk_length)?, taps.clone(), inputs.id);
        Ok(self.made(value, move |all, gradient| {
            // Its adjoint is the same convolution, over the tokens in reverse.
            let order = Vec::from_iter((0..gradient.tokens).rev());
            let convolved = all.cpu.convolve(&taps, &all.cpu.gather(&[gradient], &order), chunk_length)?;
            all.add(id, all.cpu.gather(&[convolved], &order));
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
        Ok(self.made_from(inputs.map(|input| self.saved(input)), value, move |inputs, gradient| {
            adjoints::delta_rule(&net, &inputs, chunk_length, &gradient)
        }))
    }

    fn activate(&self, activation: Activation, up: Self::Matrix, gate: Option<Self::Matrix>) -> Self::Matrix {
        let (saved_up, saved_gate) = (self.saved(&up), gate.as_ref().map(|gate| self.saved(gate)));
        let value = self.backend.activate(activation, up.value, gate.map(|gate| gate.value));
        match saved_gate {
            Some(gate) => self.made_from([saved_up, gate], value, move |inputs, gradient| {
                Ok(adjoints::gated(activation, inputs, &gradient))
            }),
            None => self.made_from([saved_up], value, move |[inputs], gradient| {
                Ok([adjoints::activate(activation, inputs, &gradient)])
            }),
        }
    }

    fn gather(&self, batches: &[Self::Matrix], tokens: &[usize]) -> Self::Matrix {
        let [batch] = batches else { unreachable!("a tape takes one batch") };
        let (id, shape, tokens) = (batch.id, batch.whole().shape(), tokens.to_vec());
        self.made(self.backend.gather(std::slice::from_ref(&batch.value), &tokens), move |all, gradient| {
            let (ones, sums) = (vec![1.0; tokens.len()], std::slice::from_mut(all.sum(id, shape)));
            Cpu::default().scatter_add(&gradient, &tokens, &ones, sums);
            Ok(())
        })
    }

    fn scatter_add(&self, values: &Self::Matrix, tokens: &[usize], weights: &[f32], batches: &mut [Self::Matrix]) {
        let [batch] = batches else { unreachable!("a tape takes one batch") };
        self.backend.scatter_add(&values.value, tokens, weights, std::slice::from_mut(&mut batch.value));
        let (id, tokens, weights) = (values.id, tokens.to_vec(), weights.to_vec());
        self.added_to(batch.id, move |all, gradient| {
            all.add(id, all.cpu.scale(all.cpu.gather(&[gradient], &tokens), &weights));
            Ok(())
        });
    }
}

//! The backward pass: the gradients of a loss at every matrix of a network.
//!
//! A forward pass keeps only the state before each layer. From the last layer to the first, each is then run again on a tape, which
//! is unwound. So parts have no code of their own for it, and memory holds one layer's activations.

mod gradients;
mod tape;
#[cfg(test)]
mod tests;

use gradients::Gradients;
pub use gradients::{GradientObserver, Product};
use rayon::prelude::*;
use tape::{Tape, Traced};

use super::backend::Backend;
use super::block::{self, Dense, Executor, Routed};
use super::cache::Cache;
use super::chunks::Chunks;
use super::cpu::{Activations, Cpu};
use super::pass::{ForwardPass, State};
use super::view::{Shaped, strips};
use crate::arch::Block;
use crate::error::Result;

/// Replaces the logits after the token at this place in the text with the loss's gradient by them.
pub type Loss<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// For each matrix of a state, in the order of [`State::try_map`]. There is none for one that the loss does not depend on.
type StateGradients = Vec<Option<Activations>>;

/// It advances the pass's monitor twice as far as a forward pass does.
pub fn backward<B: Backend>(
    pass: &ForwardPass<'_, B>,
    loss: Loss<'_>,
    observer: &mut dyn GradientObserver,
) -> Result<()> {
    for batch in strips(pass.chunks.tokens.len(), pass.batch_tokens) {
        let chunks = &Chunks { tokens: pass.chunks.tokens[batch.clone()].into(), length: pass.chunks.length };
        of_batch(&ForwardPass { chunks, ..*pass }, &|token, logits| loss(batch.start + token, logits), observer)?;
    }
    Ok(())
}

fn of_batch<B: Backend>(pass: &ForwardPass<'_, B>, loss: Loss<'_>, observer: &mut dyn GradientObserver) -> Result<()> {
    let (cpu, mut state, mut checkpoints) = (Cpu::default(), pass.start()?, Vec::new());
    while state.layer < pass.network.layer_count() {
        checkpoints.push(state.try_map(|matrix| cpu.fetch(pass.backend, matrix))?);
        state = pass.advance(state)?;
    }
    let mut gradients = vec![Some(through_head(pass, &state.stream[0], loss, observer)?)];
    drop(state);
    while let Some(before) = checkpoints.pop() {
        gradients = through_layer(pass, &before, gradients, observer)?;
    }
    let (embedding, of_stream) = (&pass.network.embedding, gradients.swap_remove(0).expect("the logits depend on it"));
    observer.look_up(embedding, &pass.chunks.tokens, &cpu.scale(of_stream, &[embedding.scale]));
    Ok(())
}

/// A chunk at a time, since logits are large.
fn through_head<B: Backend>(
    pass: &ForwardPass<'_, B>,
    stream: &B::Matrix,
    loss: Loss<'_>,
    observer: &mut dyn GradientObserver,
) -> Result<Activations> {
    let (backend, head, cpu) = (pass.backend, &pass.network.head, Cpu::default());
    let mut of_stream = cpu.zeros(stream.rows(), stream.columns());
    for chunk in strips(stream.columns(), pass.chunks.length) {
        pass.monitor.check_interrupted()?;
        let (tape, mut gradients) = (Tape::new(backend), Gradients::new(backend, observer));
        let inputs = tape.leaf(backend.copy(stream.some_columns(chunk.clone())));
        let logits = tape.logits(head, &tape.norm(&head.norm, &inputs)?)?;
        let mut of_logits = cpu.fetch(backend, &logits.value)?;
        of_logits.par_tokens_mut().enumerate().for_each(|(token, logits)| loss(chunk.start + token, logits));
        gradients.add(logits.id, of_logits);
        drop(logits);
        tape.unwind(&mut gradients)?;
        let of_inputs = gradients.take(inputs.id).expect("the logits depend on them");
        cpu.copy_to(of_inputs.whole(), &mut of_stream, (0, chunk.start));
    }
    backend.release_weights();
    Ok(of_stream)
}

/// From the gradients by the state after a layer to those by the state before it.
fn through_layer<B: Backend>(
    pass: &ForwardPass<'_, B>,
    before: &State<Activations>,
    after: StateGradients,
    observer: &mut dyn GradientObserver,
) -> Result<StateGradients> {
    let (tape, mut inputs) = (Tape::new(pass.backend), Vec::new());
    let mut state = before.try_map(|matrix| {
        let leaf = tape.leaf(pass.backend.upload(matrix.matrix.view()));
        inputs.push(leaf.id);
        Ok(leaf)
    })?;
    let on_tape = ForwardPass::new(&tape, pass.network, pass.chunks, &());
    let on_tape = &ForwardPass { batch_tokens: pass.batch_tokens, cache_types: pass.cache_types, ..on_tape };
    for block in pass.network.layer(state.layer) {
        pass.monitor.check_interrupted()?;
        let executor = &mut OnTape { pass: on_tape, cache: &mut state.caches[0] };
        state.stream = block::apply(&tape, executor, block, state.stream)?;
        pass.backend.release_weights();
        pass.monitor.advance(pass.chunks.tokens.len() as u64);
    }

    let (mut gradients, mut after) = (Gradients::new(pass.backend, observer), after.into_iter());
    state.try_map(|output| {
        if let Some(gradient) = after.next().flatten() {
            gradients.add(output.id, gradient);
        }
        Ok(())
    })?;
    drop(state);
    tape.unwind(&mut gradients)?;
    Ok(inputs.into_iter().map(|id| gradients.take(id)).collect())
}

/// Runs one batch, with the experts' shares on the tape too.
struct OnTape<'a, 'b, B: Backend> {
    pass: &'a ForwardPass<'a, Tape<'b, B>>,
    cache: &'a mut Cache<Traced<B::Matrix>>,
}

impl<B: Backend> Executor<Traced<B::Matrix>> for OnTape<'_, '_, B> {
    fn add_dense(
        &mut self,
        block: &Block,
        inputs: Option<&[Traced<B::Matrix>]>,
        sums: &mut [Traced<B::Matrix>],
    ) -> Result<()> {
        let (tape, dense) = (self.pass.backend, Dense::of(block));
        let hidden = dense.hidden(tape, &inputs.unwrap_or(sums)[0], &mut self.pass.context(block, 0, self.cache))?;
        dense.add_output(tape, &hidden, &mut sums[0])
    }

    fn add_routed(
        &mut self,
        block: &Block,
        router_inputs: &[Traced<B::Matrix>],
        inputs: &[Traced<B::Matrix>],
        sums: &mut [Traced<B::Matrix>],
    ) -> Result<()> {
        let (tape, routed) = (self.pass.backend, Routed::of(block));
        let (routes, shares) = tape.route(&routed.experts.router, &routed.logits(tape, &router_inputs[0])?)?;
        for (expert, route) in routes.iter().enumerate().filter(|(_, route)| !route.tokens.is_empty()) {
            let (tokens, ones) = (&route.tokens[..], vec![1.0; route.tokens.len()]);
            let of_tokens = tape.gather(std::slice::from_ref(&shares), tokens);
            let outputs = routed.outputs(tape, expert, &routed.hidden(tape, expert, inputs, tokens)?)?;
            let outputs = tape.scale_by(outputs, &tape.select(&of_tokens, routes.len(), expert..expert + 1))?;
            tape.scatter_add(&outputs, tokens, &ones, sums);
        }
        Ok(())
    }
}

//! The backward pass: the gradients of a loss at every matrix of a network.
//!
//! Each layer runs on a tape, which is then unwound, so parts have no code of their own for it. Once the tapes have taken the memory
//! that the backend can spare, only the state before each layer is kept, and the layer is run again when its turn comes.

mod gradients;
mod tape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use gradients::Gradients;
use gradients::Id;
pub use gradients::{GradientObserver, Product, slabs};
use tape::{Tape, Traced};

use super::backend::{BATCH_TOKENS, Backend};
use super::block::{self, Dense, Executor, Routed};
use super::cache::Cache;
use super::chunks::{CHUNK_TOKENS, Chunks};
use super::pass::{ForwardPass, State};
use super::pooled;
use super::training::TrainingBackend;
use super::view::{Shaped, strips};
use crate::arch::{Block, Network};
use crate::error::Result;

/// A backend takes one more [`BATCH_TOKENS`] of a model with experts for each so many bytes that it can spare, up to so many.
const SPARE_BYTES_PER_BATCH: usize = 3 << 30;
const MOST_BATCHES: usize = 4;

/// From the head's outputs for the tokens at these places in the text, to the loss's gradient by them.
pub type Loss<'a, M> = &'a dyn Fn(Range<usize>, M) -> Result<M>;

/// For each matrix of a state, in the order of [`State::try_map`]. There is none for one that the loss does not depend on.
type StateGradients<M> = Vec<Option<M>>;

/// A layer on a tape, with the matrices of the states before it and after.
struct Recorded<'a, B: TrainingBackend> {
    tape: Tape<'a, B>,
    inputs: Vec<Id>,
    outputs: Vec<Id>,
}

/// How many tokens to take at once. An expert sees only a few of them, and a GPU would spend its time on starting kernels.
pub fn batch_tokens(backend: &impl TrainingBackend, network: &Network, chunk_length: usize) -> usize {
    let batches =
        if network.has_experts() { (backend.spare_bytes() / SPARE_BYTES_PER_BATCH).clamp(1, MOST_BATCHES) } else { 1 };
    (batches * BATCH_TOKENS).next_multiple_of(chunk_length)
}

/// Tapes are kept until they take `tape_bytes`. It advances the pass's monitor twice as far as a forward pass does.
pub fn backward<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    tape_bytes: usize,
    loss: Loss<'_, B::Matrix>,
    observer: &mut dyn GradientObserver<B::Matrix>,
) -> Result<()> {
    for batch in strips(pass.chunks.tokens.len(), pass.batch_tokens) {
        let chunks = &Chunks { tokens: pass.chunks.tokens[batch.clone()].into(), length: pass.chunks.length };
        let loss = &|places: Range<usize>, logits| loss(batch.start + places.start..batch.start + places.end, logits);
        of_batch(&ForwardPass { chunks, ..*pass }, tape_bytes, loss, observer)?;
    }
    Ok(())
}

fn of_batch<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    tape_bytes: usize,
    loss: Loss<'_, B::Matrix>,
    observer: &mut dyn GradientObserver<B::Matrix>,
) -> Result<()> {
    let (backend, network) = (pass.backend, pass.network);
    let (mut state, mut tapes, mut checkpoints, mut taped_bytes) = (pass.start()?, Vec::new(), Vec::new(), 0);
    while state.layer < network.layer_count() {
        if taped_bytes < tape_bytes {
            let (recorded, after) = record(pass, &state)?;
            pass.monitor.advance((pass.chunks.tokens.len() * network.layer(state.layer).len()) as u64);
            (state, taped_bytes) = (after, taped_bytes + recorded.tape.saved_bytes());
            tapes.push(recorded);
        } else {
            checkpoints.push(state.try_map(|matrix| Ok(backend.duplicate(matrix)))?);
            state = pass.advance(state)?;
        }
    }
    let mut gradients = vec![Some(through_head(pass, &state.stream[0], loss, observer)?)];
    drop(state);
    for layer in (0..network.layer_count()).rev() {
        let recorded = match checkpoints.pop() {
            Some(before) => record(pass, &before)?.0,
            None => tapes.pop().expect("a layer has a checkpoint or a tape"),
        };
        gradients = recorded.unwind(gradients, Gradients::new(backend, observer))?;
        backend.release_weights();
        pass.monitor.advance((pass.chunks.tokens.len() * network.layer(layer).len()) as u64);
    }
    let of_stream = gradients.swap_remove(0).expect("the logits depend on it");
    Gradients::new(backend, observer).look_up(&network.embedding, &pass.chunks.tokens, of_stream)
}

/// Logits are large, so they are made for a few tokens at a time.
fn through_head<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    stream: &B::Matrix,
    loss: Loss<'_, B::Matrix>,
    observer: &mut dyn GradientObserver<B::Matrix>,
) -> Result<B::Matrix> {
    let (backend, network) = (pass.backend, pass.network);
    let mut of_stream = backend.zeros(stream.rows(), stream.columns());
    for places in strips(stream.columns(), if network.pooling().is_some() { stream.columns() } else { CHUNK_TOKENS }) {
        pass.monitor.check_interrupted()?;
        let (tape, mut gradients) = (Tape::new(backend), Gradients::new(backend, observer));
        let inputs = tape.leaf(backend.copy(stream.some_columns(places.clone())));
        let outputs = pooled::outputs(&tape, network, &tape.norm(&network.norm, &inputs)?, pass.chunks.length)?;
        gradients.add(outputs.id, loss(places.clone(), outputs.value)?);
        tape.unwind(&mut gradients)?;
        let of_inputs = gradients.take(inputs.id).expect("the logits depend on them");
        backend.copy_to(of_inputs.whole(), &mut of_stream, (0, places.start));
    }
    backend.release_weights();
    Ok(of_stream)
}

/// Runs the next layer. Also returns the state after it.
fn record<'a, B: TrainingBackend>(
    pass: &ForwardPass<'a, B>,
    before: &State<B::Matrix>,
) -> Result<(Recorded<'a, B>, State<B::Matrix>)> {
    let (tape, mut inputs, mut outputs) = (Tape::new(pass.backend), Vec::new(), Vec::new());
    let mut state = before.try_map(|matrix| {
        let leaf = tape.leaf(pass.backend.duplicate(matrix));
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
    }
    state.layer += 1;
    let after = state.try_map(|output| {
        outputs.push(output.id);
        Ok(pass.backend.duplicate(&output.value))
    })?;
    Ok((Recorded { tape, inputs, outputs }, after))
}

impl<B: TrainingBackend> Recorded<'_, B> {
    /// From the gradients by the state after the layer to those by the state before it.
    fn unwind(
        self,
        after: StateGradients<B::Matrix>,
        mut gradients: Gradients<'_, B>,
    ) -> Result<StateGradients<B::Matrix>> {
        for (id, gradient) in self.outputs.into_iter().zip(after) {
            gradient.into_iter().for_each(|gradient| gradients.add(id, gradient));
        }
        self.tape.unwind(&mut gradients)?;
        Ok(self.inputs.into_iter().map(|id| gradients.take(id)).collect())
    }
}

/// Runs one batch, with the experts' shares on the tape too.
struct OnTape<'a, 'b, B: TrainingBackend> {
    pass: &'a ForwardPass<'a, Tape<'b, B>>,
    cache: &'a mut Cache<Traced<B::Matrix>>,
}

impl<B: TrainingBackend> Executor<Traced<B::Matrix>> for OnTape<'_, '_, B> {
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

//! Running text through a network for an observer: in one stream, or in a second too that goes through the quantized weights.
//!
//! A state with two has the original's batches and then the quantized one's. Each site is finished as soon as all the text
//! has reached it, so that the observer can round its matrices before the quantized stream goes through them. That stream's
//! inputs to each matrix are rounded to 8 bits, as they will be in a runtime.

use super::observer::{ActivationError, HookPoint, Observer, SiteInputs};
use super::token_weights;
use crate::arch::{Block, Network, Norm, SiteId, SiteKind};
use crate::error::Result;
use crate::forward::block::{self, Dense, Executor, Routed};
use crate::forward::parts::{Context, Route};
use crate::forward::{Cache, ForwardPass, State, TrainingBackend};

/// What the streams of so many tokens take. Experts need their inputs beside those.
pub fn stream_floats(network: &Network, tokens: usize, has_quantized_stream: bool) -> usize {
    (1 + usize::from(network.has_experts())) * (1 + usize::from(has_quantized_stream)) * tokens * network.width
}

/// The state before the first layer.
pub fn start<B: TrainingBackend>(pass: &ForwardPass<'_, B>, has_quantized_stream: bool) -> Result<State<B::Matrix>> {
    let mut state = pass.start()?;
    if has_quantized_stream {
        let quantized = pass.start()?;
        state.stream.extend(quantized.stream);
        state.caches.extend(quantized.caches);
    }
    Ok(state)
}

/// Goes on from `state` to the end.
pub fn observe<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    mut state: State<B::Matrix>,
    observer: &mut dyn Observer<B::Matrix>,
) -> Result<()> {
    let network = pass.network;
    pass.monitor.advance((pass.chunks.tokens.len() * network.first_block(state.layer)) as u64);
    while state.layer < network.layer_count() {
        state = observe_layer(pass, state, observer)?;
        observer.between_layers(&state)?;
    }
    let Some(site) = network.output_site() else { return Ok(()) };
    let point = HookPoint { site, expert: None };
    observe_batches(pass, observer, point, Some(&network.norm), &state.stream)?;
    // Rounding the output matrix takes the most memory of all.
    drop(state);
    observer.finish(point)
}

pub fn observe_layer<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    mut state: State<B::Matrix>,
    observer: &mut dyn Observer<B::Matrix>,
) -> Result<State<B::Matrix>> {
    for index in pass.network.first_block(state.layer)..pass.network.first_block(state.layer + 1) {
        let streams =
            &mut Streams { pass, runtime: pass.backend.rounding_inputs(), observer, index, caches: &mut state.caches };
        state.stream = block::apply(pass.backend, streams, &pass.network.blocks[index], state.stream)?;
        pass.monitor.advance(pass.chunks.tokens.len() as u64);
    }
    state.layer += 1;
    Ok(state)
}

/// The streams while they go through one block.
struct Streams<'a, B: TrainingBackend> {
    pass: &'a ForwardPass<'a, B>,
    /// For the quantized stream.
    runtime: B,
    observer: &'a mut dyn Observer<B::Matrix>,
    /// Of the block.
    index: usize,
    caches: &'a mut [Cache<B::Matrix>],
}

impl<B: TrainingBackend> Executor<B::Matrix> for Streams<'_, B> {
    fn reach_site(&mut self, site: SiteKind, norm: Option<&Norm>, inputs: &[B::Matrix]) -> Result<()> {
        let point = self.point(site, None);
        observe_batches(self.pass, self.observer, point, norm, inputs)?;
        self.observer.finish(point)
    }

    fn add_dense(&mut self, block: &Block, inputs: Option<&[B::Matrix]>, sums: &mut [B::Matrix]) -> Result<()> {
        let (dense, sites) = (Dense::of(block), block.sites());
        let last =
            sites.iter().position(|site| site.consumers.iter().any(|matrix| matrix.name == dense.output.weight.name));
        let inner_sites = &sites[1..=last.expect("a part's output consumes one of its sites")];
        let point = self.point(inner_sites[inner_sites.len() - 1].kind, None);

        let has_quantized_stream = sums.len() > self.pass.batch_count();
        let mut kept = Vec::new();
        if has_quantized_stream {
            kept = self.compare_dense(block, point, inputs, sums)?;
        } else {
            for (batch, sums) in sums.iter_mut().enumerate() {
                let hidden = self.hidden(block, batch, inputs.map_or(sums, |inputs| &inputs[batch]), true)?;
                dense.add_output(self.pass.backend, &hidden, sums)?;
                self.observer.observe(point, SiteInputs { values: &hidden, weights: None, error: None })?;
            }
        }
        for site in inner_sites {
            match site.experts() {
                0 => self.observer.finish(self.point(site.kind, None))?,
                heads => (0..heads).try_for_each(|head| self.observer.finish(self.point(site.kind, Some(head))))?,
            }
        }
        if has_quantized_stream {
            self.add_quantized_dense(kept, inputs, sums)?;
        }
        self.pass.backend.release_weights();
        Ok(())
    }

    /// Both streams take the original's routes, so that an expert has the same tokens in each to compare.
    fn add_routed(
        &mut self,
        block: &Block,
        router_inputs: &[B::Matrix],
        inputs: &[B::Matrix],
        sums: &mut [B::Matrix],
    ) -> Result<()> {
        let routed = Routed::of(block);
        let routes = routed.routes(self.pass.backend, &router_inputs[..self.pass.batch_count()])?;
        for (expert, route) in routes.iter().enumerate() {
            self.pass.monitor.check_interrupted()?;
            self.add_expert(&routed, expert, route, inputs, sums)?;
            self.pass.backend.release_weights();
        }
        Ok(())
    }
}

impl<B: TrainingBackend> Streams<'_, B> {
    fn point(&self, kind: SiteKind, expert: Option<usize>) -> HookPoint {
        HookPoint { site: SiteId { layer: self.pass.network.blocks[self.index].layer, kind }, expert }
    }

    /// With the matrices that have been rounded so far.
    fn quantized_block(&self) -> Block {
        self.observer.quantized().as_deref().unwrap_or(self.pass.network).blocks[self.index].clone()
    }

    /// [`Dense::hidden`] for a batch of either stream.
    fn hidden(&mut self, block: &Block, batch: usize, inputs: &B::Matrix, is_observed: bool) -> Result<B::Matrix> {
        let Self { pass, runtime, observer, caches, .. } = self;
        pass.monitor.check_interrupted()?;
        let mut hook = |kind, expert, values: &B::Matrix| {
            let point = HookPoint { site: SiteId { layer: block.layer, kind }, expert };
            observer.observe(point, SiteInputs { values, weights: None, error: None })
        };
        let context = pass.context(block, batch % pass.batch_count(), &mut caches[batch]);
        let mut context = if is_observed { Context { hook: Some(&mut hook), ..context } } else { context };
        Dense::of(block).hidden(if batch < pass.batch_count() { pass.backend } else { runtime }, inputs, &mut context)
    }

    /// Takes the original stream through the block, and the quantized one up to the last matrix. Returns that one's inputs,
    /// if there is room to keep them.
    fn compare_dense(
        &mut self,
        block: &Block,
        point: HookPoint,
        inputs: Option<&[B::Matrix]>,
        sums: &mut [B::Matrix],
    ) -> Result<Vec<B::Matrix>> {
        let (backend, count, dense) = (self.pass.backend, self.pass.batch_count(), Dense::of(block));
        let has_room =
            size_of::<f32>() * dense.output.inputs() * self.pass.chunks.tokens.len() <= backend.spare_bytes();
        let (quantized_block, mut kept) = (self.quantized_block(), Vec::new());
        for batch in 0..count {
            let original = self.hidden(block, batch, &inputs.unwrap_or(sums)[batch], false)?;
            dense.add_output(backend, &original, &mut sums[batch])?;
            let quantized =
                self.hidden(&quantized_block, count + batch, &inputs.unwrap_or(sums)[count + batch], true)?;
            let quantized = as_in_runtime(backend, self.observer, point, quantized);

            // Only a matrix that adds its own product to the stream can be asked to undo the stream's error.
            let error = if dense.post_norm.is_some() || dense.output.scale.is_some() {
                ActivationError::Inputs(difference(backend, &original, &quantized))
            } else {
                let mut error =
                    backend.scale(difference(backend, &sums[batch], &sums[count + batch]), &[dense.scale.recip()]);
                backend.add_linear(dense.output, &quantized, -1.0, &mut error)?;
                ActivationError::Outputs(error)
            };
            let weights = token_weights::for_stream(backend, &sums[batch])?;
            self.observer
                .observe(point, SiteInputs { values: &quantized, weights: Some(&weights), error: Some(error) })?;
            if has_room {
                kept.push(quantized);
            }
        }
        Ok(kept)
    }

    /// Takes the quantized stream through the last matrix, now that it has been rounded.
    fn add_quantized_dense(
        &mut self,
        kept: Vec<B::Matrix>,
        inputs: Option<&[B::Matrix]>,
        sums: &mut [B::Matrix],
    ) -> Result<()> {
        let (block, mut kept) = (self.quantized_block(), kept.into_iter());
        for batch in self.pass.batch_count()..sums.len() {
            let hidden = match kept.next() {
                Some(hidden) => hidden,
                None => self.hidden(&block, batch, &inputs.unwrap_or(sums)[batch], false)?,
            };
            Dense::of(&block).add_output(&self.runtime, &hidden, &mut sums[batch])?;
        }
        Ok(())
    }

    fn add_expert(
        &mut self,
        routed: &Routed<'_>,
        expert: usize,
        route: &Route,
        inputs: &[B::Matrix],
        sums: &mut [B::Matrix],
    ) -> Result<()> {
        let ForwardPass { backend, batch_tokens, .. } = *self.pass;
        let (original_inputs, quantized_inputs) = inputs.split_at(self.pass.batch_count());
        let (original_sums, quantized_sums) = sums.split_at_mut(self.pass.batch_count());
        let has_quantized_stream = !quantized_inputs.is_empty();

        let point = self.point(routed.site, Some(expert));
        for (tokens, shares) in route.batches(batch_tokens) {
            let values = &match has_quantized_stream {
                true => as_in_runtime(backend, self.observer, point, backend.gather(quantized_inputs, tokens)),
                false => backend.gather(original_inputs, tokens),
            };
            let weights = token_weights::for_expert(shares);
            self.observer.observe(point, SiteInputs { values, weights: Some(&weights), error: None })?;
        }
        self.observer.finish(point)?;

        let (point, block, mut kept) =
            (self.point(SiteKind::FeedForwardHidden, Some(expert)), self.quantized_block(), Vec::new());
        for batch @ (tokens, shares) in route.batches(batch_tokens) {
            let original = routed.hidden(backend, expert, original_inputs, tokens)?;
            let mut quantized = None;
            if has_quantized_stream {
                let hidden = Routed::of(&block).hidden(&self.runtime, expert, quantized_inputs, tokens)?;
                quantized = Some(as_in_runtime(backend, self.observer, point, hidden));
            }
            let weights = token_weights::for_expert(shares);
            self.observer.observe(point, compared(backend, &original, quantized.as_ref(), Some(&weights)))?;
            routed.add_output(backend, expert, &original, batch, original_sums)?;
            kept.extend(quantized);
        }
        self.observer.finish(point)?;

        let block = self.quantized_block();
        for (hidden, batch) in kept.into_iter().zip(route.batches(batch_tokens)) {
            Routed::of(&block).add_output(backend, expert, &hidden, batch, quantized_sums)?;
        }
        Ok(())
    }
}

/// Shows every batch of `streams`, after `norm`.
fn observe_batches<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    observer: &mut dyn Observer<B::Matrix>,
    point: HookPoint,
    norm: Option<&Norm>,
    streams: &[B::Matrix],
) -> Result<()> {
    let (backend, (originals, quantized)) = (pass.backend, streams.split_at(pass.batch_count()));
    for (batch, original) in originals.iter().enumerate() {
        pass.monitor.check_interrupted()?;
        let normed = norm.map(|norm| backend.norm(norm, original)).transpose()?;
        let quantized = quantized
            .get(batch)
            .map(|it| norm.map_or_else(|| Ok(backend.duplicate(it)), |norm| backend.norm(norm, it)));
        let quantized = quantized.transpose()?.map(|values| as_in_runtime(backend, observer, point, values));
        observer.observe(point, compared(backend, normed.as_ref().unwrap_or(original), quantized.as_ref(), None))?;
    }
    Ok(())
}

fn as_in_runtime<B: TrainingBackend>(
    backend: &B,
    observer: &dyn Observer<B::Matrix>,
    point: HookPoint,
    values: B::Matrix,
) -> B::Matrix {
    match observer.input_block(point) {
        Some(block) => backend.round_to_int8(&values, block),
        None => values,
    }
}

fn compared<'a, B: TrainingBackend>(
    backend: &B,
    original: &'a B::Matrix,
    quantized: Option<&'a B::Matrix>,
    weights: Option<&'a [f32]>,
) -> SiteInputs<'a, B::Matrix> {
    let error = quantized.map(|quantized| ActivationError::Inputs(difference(backend, original, quantized)));
    SiteInputs { values: quantized.unwrap_or(original), weights, error }
}

fn difference<B: TrainingBackend>(backend: &B, one: &B::Matrix, other: &B::Matrix) -> B::Matrix {
    let mut difference = backend.duplicate(one);
    backend.add(other, -1.0, &mut difference);
    difference
}

//! The forward pass. All the text goes through one block, or one expert, before any goes through the next, so each weight is
//! read a few times at most.

use serde::{Deserialize, Serialize};

use super::backend::{BATCH_TOKENS, Backend, Positions};
use super::block::{self, Dense, Executor, Routed};
use super::cache::Cache;
use super::cache_types::CacheTypes;
use super::chunks::Chunks;
use super::parts::Context;
use crate::arch::{Block, Network};
use crate::base::monitor::Monitor;
use crate::error::Result;

pub struct ForwardPass<'a, B> {
    pub backend: &'a B,
    pub network: &'a Network,
    pub chunks: &'a Chunks,
    pub cache_types: CacheTypes,
    /// In a batch: a multiple of the chunks' length.
    pub batch_tokens: usize,
    /// A step is a token through a block.
    pub monitor: &'a dyn Monitor,
}

/// All that a pass needs to go on from a layer.
#[derive(Serialize, Deserialize)]
pub struct State<M> {
    pub layer: usize,
    /// The residual stream in batches, and a cache for each.
    pub stream: Vec<M>,
    pub caches: Vec<Cache<M>>,
}

/// Runs the matrices as they are.
struct Plain<'a, B: Backend> {
    pass: &'a ForwardPass<'a, B>,
    caches: &'a mut [Cache<B::Matrix>],
}

impl<'a, B: Backend> ForwardPass<'a, B> {
    /// With keys and values in f32.
    pub fn new(backend: &'a B, network: &'a Network, chunks: &'a Chunks, monitor: &'a dyn Monitor) -> Self {
        let batch_tokens = BATCH_TOKENS.next_multiple_of(chunks.length);
        Self { backend, network, chunks, cache_types: CacheTypes::default(), batch_tokens, monitor }
    }

    /// Returns the inputs of the head, in batches.
    pub fn run(&self) -> Result<Vec<B::Matrix>> {
        Ok(self.complete(self.start()?)?.stream)
    }

    /// [`ForwardPass::run`], for chunks that each continue a sequence of `cache`: one token of each, or as many of the only one as
    /// there is [room](Cache::room) for. They are one batch.
    pub fn decode(&self, cache: Cache<B::Matrix>) -> Result<(B::Matrix, Cache<B::Matrix>)> {
        let positions = Positions { first: cache.position, length: self.chunks.length };
        let embedded = self.backend.embed(&self.network.embedding, &self.chunks.tokens, positions)?;
        let mut state = self.complete(State { layer: 0, stream: vec![embedded], caches: vec![cache] })?;
        state.caches[0].position += self.chunks.length;
        Ok((state.stream.remove(0), state.caches.remove(0)))
    }

    /// The state before the first layer.
    pub fn start(&self) -> Result<State<B::Matrix>> {
        let positions = Positions { first: 0, length: self.chunks.length };
        let embed = |tokens| self.backend.embed(&self.network.embedding, tokens, positions);
        let stream = self.chunks.tokens.chunks(self.batch_tokens).map(embed).collect::<Result<Vec<_>>>()?;
        let caches = stream.iter().map(|_| Cache::for_chunks(self.network)).collect();
        Ok(State { layer: 0, stream, caches })
    }

    /// Takes `state` through one more layer.
    pub fn advance(&self, mut state: State<B::Matrix>) -> Result<State<B::Matrix>> {
        for block in self.network.layer(state.layer) {
            let executor = &mut Plain { pass: self, caches: &mut state.caches };
            state.stream = block::apply(self.backend, executor, block, state.stream)?;
            self.monitor.advance(self.chunks.tokens.len() as u64);
        }
        state.layer += 1;
        Ok(state)
    }

    pub fn batch_count(&self) -> usize {
        self.chunks.tokens.len().div_ceil(self.batch_tokens)
    }

    /// For one batch in one block, with no hook.
    pub fn context<'c>(
        &'c self,
        block: &Block,
        batch: usize,
        cache: &'c mut Cache<B::Matrix>,
    ) -> Context<'c, B::Matrix> {
        let tokens = self.chunks.tokens.chunks(self.batch_tokens).nth(batch).expect("the text has this batch");
        Context {
            layer: block.layer,
            tokens,
            chunk_length: self.chunks.length,
            cache_types: self.cache_types,
            cache,
            hook: None,
        }
    }

    /// Through the layers that are left, and the last norm.
    fn complete(&self, mut state: State<B::Matrix>) -> Result<State<B::Matrix>> {
        while state.layer < self.network.layer_count() {
            state = self.advance(state)?;
        }
        for batch in &mut state.stream {
            *batch = self.backend.norm(&self.network.norm, batch)?;
        }
        Ok(state)
    }
}

impl<B: Backend> Plain<'_, B> {
    /// A step of decoding is soon followed by another, which needs them again.
    fn release_weights(&self) {
        if !self.caches.iter().any(Cache::is_decoding) {
            self.pass.backend.release_weights();
        }
    }
}

impl<B: Backend> Executor<B::Matrix> for Plain<'_, B> {
    fn add_dense(&mut self, block: &Block, inputs: Option<&[B::Matrix]>, sums: &mut [B::Matrix]) -> Result<()> {
        let (backend, dense) = (self.pass.backend, Dense::of(block));
        for (batch, (sums, cache)) in sums.iter_mut().zip(&mut *self.caches).enumerate() {
            self.pass.monitor.check_interrupted()?;
            let inputs = inputs.map_or(&*sums, |inputs| &inputs[batch]);
            let hidden = dense.hidden(backend, inputs, &mut self.pass.context(block, batch, cache))?;
            dense.add_output(backend, &hidden, sums)?;
        }
        self.release_weights();
        Ok(())
    }

    fn add_routed(
        &mut self,
        block: &Block,
        router_inputs: &[B::Matrix],
        inputs: &[B::Matrix],
        sums: &mut [B::Matrix],
    ) -> Result<()> {
        let (backend, routed) = (self.pass.backend, Routed::of(block));
        for (expert, route) in routed.routes(backend, router_inputs)?.iter().enumerate() {
            self.pass.monitor.check_interrupted()?;
            for batch @ (tokens, _) in route.batches(self.pass.batch_tokens) {
                let hidden = routed.hidden(backend, expert, inputs, tokens)?;
                routed.add_output(backend, expert, &hidden, batch, sums)?;
            }
            self.release_weights();
        }
        Ok(())
    }
}

impl<M> State<M> {
    /// With `map` applied to its matrices, in a fixed order.
    pub fn try_map<N>(&self, mut map: impl FnMut(&M) -> Result<N>) -> Result<State<N>> {
        let stream = self.stream.iter().map(&mut map).collect::<Result<_>>()?;
        let caches = self.caches.iter().map(|cache| cache.try_map(&mut map)).collect::<Result<_>>()?;
        Ok(State { layer: self.layer, stream, caches })
    }
}

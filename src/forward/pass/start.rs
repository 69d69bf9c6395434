//! What a pass runs on, and its state before the first layer.

use std::collections::BTreeMap;

use super::observer::State;
use crate::arch::{KeySource, Mixer, Network};
use crate::error::Result;
use crate::forward::Chunks;
use crate::forward::backend::{Backend, Span};
use crate::forward::cache::CacheTypes;
use crate::monitor::Monitor;

/// Tokens that go through a matrix together, so that decoding it takes a small share of the time.
pub const BATCH_TOKENS: usize = if cfg!(test) { 100 } else { 2048 };

pub struct ForwardPass<'a, B> {
    pub backend: &'a B,
    pub network: &'a Network,
    pub chunks: &'a Chunks,
    pub cache: CacheTypes,
    pub monitor: &'a dyn Monitor,
}

impl Chunks {
    /// How far one pass over these chunks advances a monitor: a step is a token through a sublayer.
    pub fn steps(&self, network: &Network) -> u64 {
        (2 * self.tokens.len() * network.layers.len()) as u64
    }
}

impl<'a, B: Backend> ForwardPass<'a, B> {
    /// With keys and values in f32.
    pub fn new(backend: &'a B, network: &'a Network, chunks: &'a Chunks, monitor: &'a dyn Monitor) -> Self {
        Self { backend, network, chunks, cache: CacheTypes::default(), monitor }
    }

    /// With one lane, or with a second for the quantized weights.
    pub fn start(&self, lanes: usize) -> Result<State<B::Matrix>> {
        self.start_at(0, lanes)
    }

    pub(super) fn start_at(&self, first: usize, lanes: usize) -> Result<State<B::Matrix>> {
        let span = Span { first, length: self.chunks.length };
        let embed = |tokens| self.backend.embed(&self.network.embedding, tokens, span);
        let streams = (0..lanes).map(|_| self.batches().map(embed).collect()).collect::<Result<_>>()?;
        let sources = self.network.layers.iter().filter_map(|layer| match &layer.mixer {
            Mixer::Attention(attention) if let KeySource::Layer(source) = attention.source => Some(source),
            _ => None,
        });
        let reused = |_| BTreeMap::from_iter(sources.clone().map(|source| (source, Vec::new())));
        Ok(State { layer: 0, streams, reused: (0..lanes).map(reused).collect() })
    }

    pub(super) fn batch_tokens(&self) -> usize {
        BATCH_TOKENS.next_multiple_of(self.chunks.length)
    }

    pub(super) fn batches(&self) -> std::slice::Chunks<'a, u32> {
        self.chunks.tokens.chunks(self.batch_tokens())
    }
}

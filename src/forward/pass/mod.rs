//! The forward pass. All the text goes through one sublayer, or one expert, before any goes through the next, so each
//! weight is read a few times at most and a site's statistics are complete as early as they can be.

mod feed_forward;
mod mixers;
mod observer;
mod past;
mod routing;
mod run;

use std::collections::BTreeMap;

pub use observer::{Drift, Observer, Seen, State, Tap};
pub use past::{Past, bytes_of_past};
use run::Run;

use super::Chunks;
use super::backend::{Backend, Span};
use super::cache::CacheTypes;
use crate::arch::{KeySource, Mixer, Network};
use crate::error::{Result, bail, ensure};
use crate::model::Model;
use crate::monitor::Monitor;

/// Tokens that go through a matrix together, so that decoding it takes a small share of the time.
pub const BATCH_TOKENS: usize = if cfg!(test) { 100 } else { 2048 };
/// Above the widest published model. The Hessian of such a site takes 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// The model's network, if it would be run exactly as llama.cpp runs it.
pub fn runnable(model: &Model) -> Result<Network> {
    let network = Network::of(model)?;
    if let Some(setting) = &network.omitted_setting {
        bail!(Unsupported, "{setting}");
    }
    let widest = network.sites().map(|id| network.site(id).width()).max().unwrap_or(0);
    ensure!(widest <= MAX_WIDTH, Unsupported, "its layers are {widest} wide, and the limit is {MAX_WIDTH}");
    Ok(network)
}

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

    /// Returns the inputs of the output matrix, in batches.
    pub fn run(&self) -> Result<Vec<B::Matrix>> {
        Run::new(self, &mut (), None, self.start(1)?).complete()
    }

    /// [`ForwardPass::run`], for chunks of one token that each continue a sequence of `past`. They are one batch.
    pub fn step(&self, past: &mut Past<B::Matrix>) -> Result<B::Matrix> {
        let state = self.start_at(past.position, 1)?;
        let outputs = Run::new(self, &mut (), Some(past), state).complete()?.swap_remove(0);
        past.position += 1;
        Ok(outputs)
    }

    /// Goes on from `state`, for an observer. The stream is freed before the last site is finished.
    pub fn observe(&self, state: State<B::Matrix>, observer: &mut dyn Observer<B::Matrix>) -> Result<()> {
        self.monitor.advance((2 * self.chunks.tokens.len() * state.layer) as u64);
        drop(Run::new(self, observer, None, state).complete()?);
        observer.finish(Tap { site: self.network.output_site(), expert: None })
    }

    /// With one lane, or with a second for the quantized weights.
    pub fn start(&self, lanes: usize) -> Result<State<B::Matrix>> {
        self.start_at(0, lanes)
    }

    fn start_at(&self, first: usize, lanes: usize) -> Result<State<B::Matrix>> {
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

    fn batch_tokens(&self) -> usize {
        BATCH_TOKENS.next_multiple_of(self.chunks.length)
    }

    fn batches(&self) -> std::slice::Chunks<'a, u32> {
        self.chunks.tokens.chunks(self.batch_tokens())
    }
}

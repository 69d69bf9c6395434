//! The forward pass. All the text goes through one sublayer, or one expert, before any goes through the next, so each
//! weight is read a few times at most and a site's statistics are complete as early as they can be.

use super::Chunks;
use super::backend::Backend;
use super::cache::CacheTypes;
use super::routing::route;
use crate::arch::{Experts, FeedForward, Layer, Mlp, Network, Norm, SiteId, SiteKind};
use crate::error::{Result, bail, ensure};
use crate::model::Model;
use crate::monitor::Monitor;

/// Chunks that go through a matrix together, so that decoding it takes a small share of the time.
const BATCH_CHUNKS: usize = 4;
/// Above the widest published model. The Hessian of such a site takes 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// A site, as all tokens pass it or as one expert sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tap {
    pub site: SiteId,
    pub expert: Option<usize>,
}

/// Sees the activation at every site.
pub trait Observer<B: Backend> {
    /// A batch of tokens. For an expert, `shares` is its share in each token's output.
    fn observe(&mut self, _tap: Tap, _values: &B::Activations, _shares: Option<&[f32]>) {}

    /// No more tokens will pass; for an expert, there may have been none. A layer's experts come after the tap of all
    /// tokens at their input.
    fn finish(&mut self, _tap: Tap) -> Result<()> {
        Ok(())
    }
}

impl<B: Backend> Observer<B> for () {}

/// The model's network, if it would be run exactly as llama.cpp runs it.
pub fn runnable(model: &Model) -> Result<Network> {
    let network = Network::of(model)?;
    if let Some(setting) = &network.omitted_setting {
        bail!(Unsupported, "{setting}");
    }
    let inner = |layer: &Layer| layer.attention.output.inputs().max(layer.feed_forward.mlp().down.inputs());
    let widest = network.layers.iter().map(inner).fold(network.width, usize::max);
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
    pub fn run(&self, observer: &mut dyn Observer<B>) -> Result<Vec<B::Activations>> {
        let Self { backend, network, chunks, .. } = *self;
        let embed = |tokens| backend.embed(&network.embedding, tokens, chunks.length);
        let mut stream = self.batches().map(embed).collect::<Result<Vec<_>>>()?;
        for (index, layer) in network.layers.iter().enumerate() {
            let tap = |kind| Tap { site: SiteId { layer: index, kind }, expert: None };
            let taps = [SiteKind::AttentionInput, SiteKind::AttentionOutput].map(tap);
            self.sublayer(&mut stream, taps, observer, |batch, observer| self.attention(layer, batch, taps, observer))?;

            let (norm, taps) =
                (&layer.feed_forward_norm, [SiteKind::FeedForwardInput, SiteKind::FeedForwardHidden].map(tap));
            match &layer.feed_forward {
                FeedForward::Dense(mlp) => self.sublayer(&mut stream, taps, observer, |batch, observer| {
                    let hidden = self.hidden(mlp, backend.norm(norm, batch)?, taps, None, observer)?;
                    backend.add_linear(&mlp.down, &hidden, network.residual_scale, batch)
                })?,
                FeedForward::Experts(experts) => self.experts(norm, experts, &mut stream, taps, observer)?,
            }
        }
        let output = Tap { site: network.output_site(), expert: None };
        for batch in &mut stream {
            *batch = backend.norm(&network.output_norm, batch)?;
            observer.observe(output, batch, None);
        }
        Ok(stream)
    }

    /// [`ForwardPass::run`], for an observer that needs no result. The stream is freed before the last site is finished.
    pub fn observe(&self, observer: &mut dyn Observer<B>) -> Result<()> {
        drop(self.run(observer)?);
        observer.finish(Tap { site: self.network.output_site(), expert: None })
    }

    fn batches(&self) -> std::slice::Chunks<'_, u32> {
        self.chunks.tokens.chunks(BATCH_CHUNKS * self.chunks.length)
    }

    fn sublayer(
        &self,
        stream: &mut [B::Activations],
        taps: [Tap; 2],
        observer: &mut dyn Observer<B>,
        add_output: impl Fn(&mut B::Activations, &mut dyn Observer<B>) -> Result<()>,
    ) -> Result<()> {
        for (batch, tokens) in stream.iter_mut().zip(self.batches()) {
            self.monitor.check_interrupted()?;
            add_output(batch, observer)?;
            self.monitor.advance(tokens.len() as u64);
        }
        taps.into_iter().try_for_each(|tap| observer.finish(tap))
    }

    fn attention(
        &self,
        layer: &Layer,
        batch: &mut B::Activations,
        [input, output]: [Tap; 2],
        observer: &mut dyn Observer<B>,
    ) -> Result<()> {
        let (backend, attention, chunk_length) = (self.backend, &layer.attention, self.chunks.length);
        let inputs = backend.norm(&layer.attention_norm, batch)?;
        observer.observe(input, &inputs, None);
        let project = |linear, norm: &Option<Norm>| {
            let heads = backend.linear(linear, &inputs, 1.0)?;
            if let Some(norm) = norm { backend.norm(norm, &heads) } else { Ok(heads) }
        };
        let mut queries = project(&attention.query, &attention.query_norm)?;
        let mut keys = project(&attention.key, &attention.key_norm)?;
        let mut values = project(&attention.value, &None)?;
        drop(inputs);
        if let Some(rope) = &attention.rope {
            backend.rope(rope, attention.heads.width, [&mut queries, &mut keys], chunk_length)?;
        }
        for (codec, heads) in self.cache.codecs(attention.heads.width).into_iter().zip([&mut keys, &mut values]) {
            codec.map(|codec| backend.round_trip(codec, heads)).transpose()?;
        }
        let mixed = backend.attend(attention, [queries, keys, values], chunk_length);
        observer.observe(output, &mixed, None);
        backend.add_linear(&attention.output, &mixed, self.network.residual_scale, batch)
    }

    /// The inputs of the MLP's down matrix.
    fn hidden(
        &self,
        mlp: &Mlp,
        inputs: B::Activations,
        [input, output]: [Tap; 2],
        shares: Option<&[f32]>,
        observer: &mut dyn Observer<B>,
    ) -> Result<B::Activations> {
        observer.observe(input, &inputs, shares);
        let up = self.backend.linear(&mlp.up, &inputs, 1.0)?;
        let gate = mlp.gate.as_ref().map(|gate| self.backend.linear(gate, &inputs, 1.0)).transpose()?;
        let hidden = self.backend.activate(mlp.activation, up, gate);
        observer.observe(output, &hidden, shares);
        Ok(hidden)
    }

    fn experts(
        &self,
        norm: &Norm,
        experts: &Experts,
        stream: &mut [B::Activations],
        taps: [Tap; 2],
        observer: &mut dyn Observer<B>,
    ) -> Result<()> {
        let backend = self.backend;
        let inputs = stream.iter().map(|batch| backend.norm(norm, batch)).collect::<Result<Vec<_>>>()?;
        let mut scores = Vec::new();
        for batch in &inputs {
            observer.observe(taps[0], batch, None);
            scores.extend(backend.to_vec(&backend.linear(&experts.router, batch, 1.0)?));
        }
        observer.finish(taps[0])?;

        let batch_tokens = BATCH_CHUNKS * self.chunks.length;
        for (index, route) in route(experts, &scores).iter().enumerate() {
            let (mlp, taps) = (experts.expert(index), taps.map(|tap| Tap { expert: Some(index), ..tap }));
            for (tokens, shares) in route.tokens.chunks(batch_tokens).zip(route.weights.chunks(batch_tokens)) {
                self.monitor.check_interrupted()?;
                let hidden = self.hidden(&mlp, backend.gather(&inputs, tokens), taps, Some(shares), observer)?;
                let outputs = backend.linear(&mlp.down, &hidden, self.network.residual_scale)?;
                backend.scatter_add(&outputs, tokens, shares, stream);
            }
            taps.into_iter().try_for_each(|tap| observer.finish(tap))?;
        }
        self.monitor.advance(self.chunks.tokens.len() as u64);
        Ok(())
    }
}

//! The forward pass. All the text goes through one sublayer, or one expert, before any goes through the next, so each
//! weight is read a few times at most and a site's statistics are complete as early as they can be.

mod feed_forward;
mod mixers;
mod routing;

use std::collections::HashMap;
use std::ops::{Deref, RangeInclusive};

use super::Chunks;
use super::backend::Backend;
use super::cache::CacheTypes;
use crate::arch::{KeySource, Linear, Mixer, Network, Norm, SiteId, SiteKind};
use crate::error::{Result, bail, ensure};
use crate::model::Model;
use crate::monitor::Monitor;

/// Chunks that go through a matrix together, so that decoding it takes a small share of the time.
const BATCH_CHUNKS: usize = 4;
/// Above the widest published model. The Hessian of such a site takes 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// A site, as all tokens pass it or as one expert sees it. A head of latent attention counts as an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tap {
    pub site: SiteId,
    pub expert: Option<usize>,
}

/// Sees the activation at every site.
pub trait Observer<B: Backend> {
    /// A batch of tokens. For an expert, `shares` is its share in each token's output.
    fn observe(&mut self, _tap: Tap, _values: &B::Activations, _shares: Option<&[f32]>) {}

    /// No more tokens will pass; for an expert, there may have been none. A layer's experts come straight after the
    /// tap of all tokens at their input.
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
    pub fn run(&self, observer: &mut dyn Observer<B>) -> Result<Vec<B::Activations>> {
        let Self { backend, network, chunks, .. } = *self;
        let embed = |tokens| backend.embed(&network.embedding, tokens, chunks.length);
        let mut stream = self.batches().map(embed).collect::<Result<Vec<_>>>()?;
        let reused = network.layers.iter().filter_map(|layer| match &layer.mixer {
            Mixer::Attention(attention) if let KeySource::Layer(source) = attention.source => {
                Some((source, Vec::new()))
            }
            _ => None,
        });
        let mut run = Run { pass: self, observer, layer: 0, reused: reused.collect() };
        for (index, layer) in network.layers.iter().enumerate() {
            run.layer = index;
            for (number, (batch, tokens)) in stream.iter_mut().zip(self.batches()).enumerate() {
                self.monitor.check_interrupted()?;
                run.mix(layer, number, batch)?;
                self.monitor.advance(tokens.len() as u64);
            }
            run.finish(SiteKind::AttentionInput..=SiteKind::AttentionOutput)?;
            run.feed_forward(layer, &mut stream)?;
            if let Some(own) = &layer.own_embedding {
                run.add_own_embedding(own, &mut stream)?;
            }
            if let Some(scale) = &layer.output_scale {
                let scale = scale.to_vec()?;
                stream.iter_mut().for_each(|batch| backend.scale(batch, &scale));
            }
        }
        let output = Tap { site: network.output_site(), expert: None };
        for batch in &mut stream {
            *batch = backend.norm(&network.output_norm, batch)?;
            run.observer.observe(output, batch, None);
        }
        Ok(stream)
    }

    /// [`ForwardPass::run`], for an observer that needs no result. The stream is freed before the last site is finished.
    pub fn observe(&self, observer: &mut dyn Observer<B>) -> Result<()> {
        drop(self.run(observer)?);
        observer.finish(Tap { site: self.network.output_site(), expert: None })
    }

    fn batch_tokens(&self) -> usize {
        BATCH_CHUNKS * self.chunks.length
    }

    fn batches(&self) -> std::slice::Chunks<'a, u32> {
        self.chunks.tokens.chunks(self.batch_tokens())
    }
}

/// A pass that is under way.
struct Run<'a, B: Backend> {
    pass: &'a ForwardPass<'a, B>,
    observer: &'a mut dyn Observer<B>,
    layer: usize,
    /// For each layer whose keys and values later ones take, those of every batch.
    reused: HashMap<usize, Vec<[B::Activations; 2]>>,
}

impl<'a, B: Backend> Deref for Run<'a, B> {
    type Target = ForwardPass<'a, B>;

    fn deref(&self) -> &Self::Target {
        self.pass
    }
}

impl<B: Backend> Run<'_, B> {
    fn tap(&self, kind: SiteKind) -> Tap {
        Tap { site: SiteId { layer: self.layer, kind }, expert: None }
    }

    fn observe(&mut self, kind: SiteKind, values: &B::Activations) {
        self.observer.observe(self.tap(kind), values, None);
    }

    /// Those of these sites that the layer has. None may be one of routed experts.
    fn finish(&mut self, kinds: RangeInclusive<SiteKind>) -> Result<()> {
        let network = self.network;
        for site in network.sites_in(self.layer).filter(|site| kinds.contains(&site.kind)) {
            match network.site(site).experts() {
                0 => self.observer.finish(Tap { site, expert: None })?,
                heads => (0..heads).try_for_each(|head| self.observer.finish(Tap { site, expert: Some(head) }))?,
            }
        }
        Ok(())
    }

    fn normed(&self, norm: Option<&Norm>, values: B::Activations) -> Result<B::Activations> {
        if let Some(norm) = norm { self.backend.norm(norm, &values) } else { Ok(values) }
    }

    /// The last step of a sublayer.
    fn add_output(
        &self,
        linear: &Linear,
        inputs: &B::Activations,
        post_norm: Option<&Norm>,
        stream: &mut B::Activations,
    ) -> Result<()> {
        let (backend, scale) = (self.backend, self.network.residual_scale);
        let Some(norm) = post_norm else { return backend.add_linear(linear, inputs, scale, stream) };
        backend.add(&backend.norm(norm, &backend.linear(linear, inputs, 1.0)?)?, scale, stream);
        Ok(())
    }
}

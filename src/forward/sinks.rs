//! Whether a quantized model still makes an attention sink of a text's first token.
//!
//! A model does so with a massive activation, in one of its first layers (Sun and others). If rounding tips that over, the
//! whole text goes wrong. A first token attends only to itself, so a batch of one-token sequences tries thousands at once.

use super::backend::Backend;
use super::chunks::Chunks;
use super::pass::{ForwardPass, State};
use super::view::Shaped;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::error::Result;
use crate::format::measure::median;
use crate::model::{Metadata, Value};

/// How many layers are searched for the massive activation.
const FIRST_LAYERS: usize = 7;
/// A layer makes a sink if it multiplies the largest activation by this much, and leaves it this share of the norm.
const SINK_GROWTH: f32 = 4.0;
const SINK_SHARE: f32 = 0.4;
/// A sink is lost when its largest activation is under this share of the original's.
pub const LOST: f32 = 0.5;

/// The size of each token's state.
#[derive(Default)]
pub struct Peaks {
    pub largest: Vec<f32>,
    norms: Vec<f32>,
}

/// How many first tokens were tried, and how many of them lost their sinks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SinkLoss {
    pub first_tokens: usize,
    pub lost: usize,
}

/// Different tokens from all over the vocabulary, after the one that starts a text. Fewer are the first of more.
pub fn first_tokens(metadata: &Metadata, vocabulary: usize, count: usize) -> Chunks {
    // A prime above any vocabulary's size, so that its multiples reach every token before one comes again.
    const STEP: u64 = 2_654_435_761;
    let start = metadata.get("tokenizer.ggml.bos_token_id").and_then(Value::as_u64).unwrap_or(0);
    let token = |index: u64| ((start % vocabulary as u64 + index * STEP) % vocabulary as u64) as u32;
    Chunks { tokens: (0..count.min(vocabulary) as u64).map(token).collect(), length: 1 }
}

/// After each of the first layers, up to the last that makes a sink. Empty if none does.
pub fn up_to_the_sink<B: Backend>(pass: &ForwardPass<'_, B>) -> Result<Vec<Peaks>> {
    let mut state = pass.start()?;
    let (mut before, mut layers, mut depth) = (median(&Peaks::of(pass.backend, &state)?.largest), Vec::new(), 0);
    for _ in 0..deepest(pass.network) {
        state = pass.advance(state)?;
        let peaks = Peaks::of(pass.backend, &state)?;
        let typical = median(&peaks.largest);
        if typical > SINK_GROWTH * before && typical > SINK_SHARE * median(&peaks.norms) {
            depth = state.layer;
        }
        before = typical;
        layers.push(peaks);
    }
    layers.truncate(depth);
    Ok(layers)
}

fn deepest(network: &Network) -> usize {
    network.layer_count().min(FIRST_LAYERS)
}

impl Peaks {
    pub fn of<B: Backend>(backend: &B, state: &State<B::Matrix>) -> Result<Self> {
        let mut peaks = Self::default();
        for batch in &state.stream {
            for token in backend.to_vec(batch)?.chunks(batch.rows()) {
                peaks.largest.push(token.iter().fold(0.0, |largest, value| value.abs().max(largest)));
                peaks.norms.push(token.iter().map(|value| value * value).sum::<f32>().sqrt());
            }
        }
        Ok(peaks)
    }

    pub fn after<B: Backend>(pass: &ForwardPass<'_, B>, layers: usize) -> Result<Self> {
        let state = (0..layers).try_fold(pass.start()?, |state, _| pass.advance(state))?;
        Self::of(pass.backend, &state)
    }

    /// Each token's largest activation as a share of the original's, up to 1.
    pub fn shares_of(&self, original: &[f32]) -> Vec<f32> {
        self.largest.iter().zip(original).map(|(ours, theirs)| (ours / theirs).min(1.0)).collect()
    }
}

impl SinkLoss {
    pub fn of(shares: &[f32]) -> Self {
        Self { first_tokens: shares.len(), lost: shares.iter().filter(|&&share| share < LOST).count() }
    }

    /// For each of `others`.
    pub fn against(
        backend: &impl Backend,
        original: &Network,
        others: &[Network],
        tokens: &Chunks,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Self>> {
        let peaks = |network| Peaks::after(&ForwardPass::new(backend, network, tokens, monitor), deepest(network));
        let theirs = peaks(original)?.largest;
        others.iter().map(|other| Ok(Self::of(&peaks(other)?.shares_of(&theirs)))).collect()
    }

    /// How far [`SinkLoss::against`] advances a monitor.
    pub fn steps(original: &Network, others: &[Network], tokens: &Chunks) -> u64 {
        let blocks = others.iter().chain([original]).map(|network| network.first_block(deepest(network)));
        (tokens.tokens.len() * blocks.sum::<usize>()) as u64
    }
}

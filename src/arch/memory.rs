//! The memory in which llama.cpp runs a network: one sequence, with flash attention and its default batch.

use serde::Serialize;

use super::network::{Layer, Mixer, Network};
use super::roles::layer_of;
use crate::format::Format;
use crate::model::{Model, Tensor};

/// Tokens that go through the model together.
const BATCH: u64 = 512;
const FLOAT_BYTES: u64 = 4;

#[derive(Clone, Copy)]
pub struct Session {
    pub context: u64,
    pub keys: &'static Format,
    pub values: &'static Format,
}

#[derive(Clone, Copy, Serialize)]
pub struct Memory {
    pub weights_bytes: u64,
    pub cache_bytes: u64,
    pub compute_bytes: u64,
    pub total_bytes: u64,
}

impl Session {
    /// A cache has a multiple of so many cells.
    pub const CONTEXT_STEP: u64 = 256;

    /// A layer with a sliding window keeps that, and a batch.
    fn cells(self, window: Option<usize>) -> u64 {
        window
            .map_or(self.context, |window| self.context.min(window as u64 + BATCH))
            .next_multiple_of(Self::CONTEXT_STEP)
    }
}

impl Memory {
    pub fn of(model: &Model, network: &Network, session: Session) -> Self {
        // Draft layers are not loaded.
        let is_loaded =
            |tensor: &&Tensor| layer_of(&tensor.name()).is_none_or(|layer| layer < network.layers.len() as u64);
        let weights_bytes = model.tensors().iter().filter(is_loaded).map(Tensor::bytes).sum();
        let cache_bytes =
            network.layers.iter().map(|layer| cache_bytes(&layer.mixer, session)).fold(0, u64::saturating_add);
        let at_output = (network.vocabulary + 2 * network.width) as u64;
        let peaks = network.layers.iter().map(|layer| floats_per_token(layer, network.width as u64, session));
        let compute_bytes = FLOAT_BYTES * BATCH.min(session.context) * peaks.fold(at_output, u64::max);
        let total_bytes = cache_bytes.saturating_add(weights_bytes).saturating_add(compute_bytes);
        Self { weights_bytes, cache_bytes, compute_bytes, total_bytes }
    }
}

fn cache_bytes(mixer: &Mixer, session: Session) -> u64 {
    let stored =
        |format: &Format, values: usize| format.bytes_for(values.next_multiple_of(format.block_weights())) as u64;
    // A convolution keeps all its inputs but the newest.
    let recent = |taps: &Tensor| taps.weights() - taps.rows();
    match mixer {
        Mixer::Attention(attention) if attention.own().is_none() => 0,
        Mixer::Attention(attention) => {
            let values = attention.heads.key_value * attention.heads.width;
            session
                .cells(attention.scoring.window)
                .saturating_mul(stored(session.keys, values) + stored(session.values, values))
        }
        // Its values are a part of its keys.
        Mixer::Latent(latent) => session.cells(None).saturating_mul(stored(session.keys, latent.heads().width)),
        Mixer::DeltaNet(net) => {
            FLOAT_BYTES * (recent(&net.convolution) + (net.heads.value * net.heads.width.pow(2)) as u64)
        }
        Mixer::ShortConvolution(part) => FLOAT_BYTES * recent(&part.convolution),
    }
}

/// The most that are alive at once. ggml's allocator decides that, so the multiples are fitted to its logs.
fn floats_per_token(layer: &Layer, width: u64, session: Session) -> u64 {
    // The mask has a float for each cell, and attention makes an f16 copy of it.
    let mask = session.cells(None);
    let in_mixer = match &layer.mixer {
        Mixer::DeltaNet(net) => 5 * net.projection.outputs() as u64,
        mixer => mixer.heads().map_or(3 * width, |heads| 3 * (heads.query * heads.width) as u64 + mask / 2),
    };
    let dense = layer.feed_forward.dense().map_or(0, |mlp| 3 * mlp.down.inputs() as u64);
    let routed = layer.feed_forward.experts().map_or(0, |experts| {
        let hidden = experts.stacked.down.inputs() as u64;
        experts.router.used as u64 * (3 * hidden).max(hidden + 2 * width)
    });
    mask + 2 * width + in_mixer.max(width + dense.max(routed))
}

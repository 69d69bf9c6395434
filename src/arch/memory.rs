//! The memory in which llama.cpp runs a network: one sequence, with flash attention and its default batch.

use serde::Serialize;

use super::network::{Block, CacheShape, Network, Part};
use super::roles::layer_of;
use crate::format::Format;
use crate::model::{Model, Tensor};

/// Tokens that go through the model together.
const BATCH: u64 = 512;
const FLOAT_BYTES: u64 = 4;

#[derive(Clone, Copy)]
pub struct ContextConfig {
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

impl ContextConfig {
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
    pub fn of(model: &Model, network: &Network, session: ContextConfig) -> Self {
        // Draft layers are not loaded.
        let is_loaded =
            |tensor: &&Tensor| layer_of(&tensor.name()).is_none_or(|layer| layer < network.layer_count() as u64);
        let weights_bytes = model.tensors().iter().filter(is_loaded).map(Tensor::bytes).sum();
        let cache_bytes = network.blocks.iter().map(|block| cache_bytes(block, session)).fold(0, u64::saturating_add);
        let logits = if network.pooling().is_some() { 0 } else { network.vocabulary };
        let at_output = (logits + 2 * network.width) as u64;
        let peaks = network.blocks.iter().map(|block| floats_per_token(block, network.width as u64, session));
        let compute_bytes = FLOAT_BYTES * BATCH.min(session.context) * peaks.fold(at_output, u64::max);
        let total_bytes = cache_bytes.saturating_add(weights_bytes).saturating_add(compute_bytes);
        Self { weights_bytes, cache_bytes, compute_bytes, total_bytes }
    }
}

fn cache_bytes(block: &Block, session: ContextConfig) -> u64 {
    // An encoder sees all of a text at once, and keeps nothing.
    if block.part.attention().is_some_and(|attention| attention.scoring.ahead > 0) {
        return 0;
    }
    let stored =
        |format: &Format, values: usize| format.bytes_for(values.next_multiple_of(format.block_weights())) as u64;
    match block.part.sublayer().cache() {
        CacheShape::Nothing => 0,
        CacheShape::KeysAndValues { width, window } => {
            session.cells(window).saturating_mul(stored(session.keys, width) + stored(session.values, width))
        }
        CacheShape::Keys { width } => {
            let indexed = block.part.indexer().map_or(0, |indexer| stored(session.keys, indexer.key.outputs()));
            session.cells(None).saturating_mul(stored(session.keys, width) + indexed)
        }
        // A convolution keeps all its inputs but the newest.
        CacheShape::Recurrent { taps, state } => FLOAT_BYTES * (taps.weights() - taps.rows() + state as u64),
    }
}

/// The most that are alive at once. ggml's allocator decides that, so the multiples are fitted to its logs.
fn floats_per_token(block: &Block, width: u64, session: ContextConfig) -> u64 {
    // The mask has a float for each cell, and attention makes an f16 copy of it.
    let mask = session.cells(None);
    let sublayer = block.part.sublayer();
    let in_part = if let Some(heads) = sublayer.heads() {
        3 * (heads.query * heads.width) as u64 + mask / 2
    } else if let Part::DeltaNet(net) = &block.part {
        5 * net.projection.outputs() as u64
    } else if let Part::StateSpace(part) = &block.part {
        5 * part.projection.outputs() as u64
    } else if let Part::ShortConvolution(_) = &block.part {
        3 * width
    } else {
        let dense = sublayer.output().map_or(0, |down| 3 * down.inputs() as u64);
        let routed = block.part.experts().map_or(0, |experts| {
            let hidden = experts.stacked.down.inputs() as u64;
            experts.router.used as u64 * (3 * hidden).max(hidden + 2 * width)
        });
        width + dense.max(routed)
    };
    mask + 2 * width + in_part
}

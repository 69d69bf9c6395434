//! What a batch of sequences keeps from one block to a later one, and from one token to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::backend::{Backend, Mask};
use super::view::Shaped;
use crate::arch::{CacheShape, KeySource, Network};
use crate::error::Result;
use crate::model::Tensor;

/// Attention rests on a sequence's first tokens, and breaks down if they are forgotten (Xiao and others).
const SINKS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Cache<M> {
    /// How many tokens each sequence has had.
    pub(super) position: usize,
    /// For sequences that grow a token at a time, the most keys that a layer keeps: the sinks, and the latest. With none,
    /// each chunk is a whole sequence, and a layer's entry is dropped once no block needs it.
    window: Option<usize>,
    /// The layers whose keys and values later ones attend to.
    shared: BTreeSet<usize>,
    layers: BTreeMap<usize, LayerCache<M>>,
}

#[derive(Serialize, Deserialize)]
struct LayerCache<M> {
    keys_and_values: Option<[M; 2]>,
    /// For each sequence, as many inputs as the convolution has taps.
    recent: Option<M>,
    delta_states: Vec<f32>,
}

impl<M> Cache<M> {
    pub fn for_chunks(network: &Network) -> Self {
        let mut shared = BTreeSet::new();
        for attention in network.blocks.iter().filter_map(|block| block.part.attention()) {
            if let KeySource::Layer(source) = attention.source {
                shared.insert(source);
            }
        }
        Self { position: 0, window: None, shared, layers: BTreeMap::new() }
    }

    pub fn for_decoding(network: &Network, window: usize) -> Self {
        Self { window: Some(window.max(SINKS + 1)), ..Self::for_chunks(network) }
    }

    /// With `map` applied to its matrices, in a fixed order.
    pub fn try_map<N>(&self, map: &mut impl FnMut(&M) -> Result<N>) -> Result<Cache<N>> {
        let mut layers = BTreeMap::new();
        for (&layer, LayerCache { keys_and_values, recent, delta_states }) in &self.layers {
            let keys_and_values = match keys_and_values {
                Some([keys, values]) => Some([map(keys)?, map(values)?]),
                None => None,
            };
            let recent = recent.as_ref().map(&mut *map).transpose()?;
            layers.insert(layer, LayerCache { keys_and_values, recent, delta_states: delta_states.clone() });
        }
        Ok(Cache { position: self.position, window: self.window, shared: self.shared.clone(), layers })
    }

    pub(super) fn is_decoding(&self) -> bool {
        self.window.is_some()
    }

    /// Once a block of this layer has run.
    pub(super) fn release(&mut self, layer: usize) {
        if !self.is_decoding() && !self.shared.contains(&layer) {
            self.layers.remove(&layer);
        }
    }

    pub(super) fn delta_states(&mut self, layer: usize) -> &mut Vec<f32> {
        &mut self.layer(layer).delta_states
    }

    fn layer(&mut self, layer: usize) -> &mut LayerCache<M> {
        self.layers.entry(layer).or_insert(LayerCache { keys_and_values: None, recent: None, delta_states: Vec::new() })
    }
}

impl<M: Shaped> Cache<M> {
    /// Enters the latest tokens' keys and values. `sliding_window` is the layer's own.
    pub(super) fn store(
        &mut self,
        backend: &impl Backend<Matrix = M>,
        layer: usize,
        sliding_window: Option<usize>,
        new: [M; 2],
    ) {
        let Some(window) = self.window else {
            self.layer(layer).keys_and_values = Some(new);
            return;
        };
        let (slots, sinks) = match sliding_window {
            Some(sliding_window) if sliding_window <= window => (sliding_window, 0),
            _ => (window, SINKS),
        };
        let slot =
            if self.position < sinks { self.position } else { sinks + (self.position - sinks) % (slots - sinks) };
        let empty = || new.each_ref().map(|new| backend.zeros(new.rows(), slots * new.columns()));
        for (stored, new) in self.layer(layer).keys_and_values.get_or_insert_with(empty).iter_mut().zip(&new) {
            backend.copy_to(new.whole(), stored, (0, slot * new.columns()));
        }
    }

    /// A layer's keys and values, and which of them each of so many queries sees.
    pub(super) fn stored(&self, layer: usize, queries: usize, chunk_length: usize) -> (&[M; 2], Mask) {
        let stored = self.layers[&layer].keys_and_values.as_ref().expect("they are stored before they are attended to");
        if self.is_decoding() {
            (stored, Mask::Slots((self.position + 1).min(stored[0].columns() / queries)))
        } else {
            (stored, Mask::Chunk(chunk_length))
        }
    }

    /// [`Backend::convolve`], going on from the inputs of earlier tokens.
    pub(super) fn convolve(
        &mut self,
        backend: &impl Backend<Matrix = M>,
        layer: usize,
        taps: &Tensor,
        new: M,
        chunk_length: usize,
    ) -> Result<M> {
        if !self.is_decoding() {
            return backend.convolve(taps, &new, chunk_length);
        }
        let (length, sequences, recent) = (taps.row_length() as usize, new.columns(), &mut self.layer(layer).recent);
        let before = recent.take().unwrap_or_else(|| backend.zeros(new.rows(), length * sequences));
        let shifted =
            |sequence| (sequence * length + 1..(sequence + 1) * length).chain([length * sequences + sequence]);
        let recent = recent.insert(backend.gather(&[before, new], &Vec::from_iter((0..sequences).flat_map(shifted))));
        let lasts = Vec::from_iter((1..=sequences).map(|sequence| sequence * length - 1));
        Ok(backend.gather(&[backend.convolve(taps, recent, length)?], &lasts))
    }
}

/// About what one sequence takes in a cache for decoding.
pub fn cache_bytes(network: &Network, window: usize) -> usize {
    let floats = network.blocks.iter().map(|block| match block.part.sublayer().cache() {
        CacheShape::Nothing => 0,
        CacheShape::KeysAndValues { width, .. } | CacheShape::Keys { width } => 2 * window * width,
        CacheShape::Recurrent { taps, state } => taps.weights() as usize + state,
    });
    size_of::<f32>() * floats.sum::<usize>()
}

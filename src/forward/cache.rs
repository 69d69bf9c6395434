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
    /// For sequences that grow step by step, the most keys that a layer keeps: the sinks, and the latest. With none,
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
    /// Of a delta net or a state space.
    states: Vec<f32>,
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
        for (&layer, LayerCache { keys_and_values, recent, states }) in &self.layers {
            let keys_and_values = match keys_and_values {
                Some([keys, values]) => Some([map(keys)?, map(values)?]),
                None => None,
            };
            let recent = recent.as_ref().map(&mut *map).transpose()?;
            layers.insert(layer, LayerCache { keys_and_values, recent, states: states.clone() });
        }
        Ok(Cache { position: self.position, window: self.window, shared: self.shared.clone(), layers })
    }

    /// Its memory is kept. Only after 0 are the results sure to be right.
    pub(super) fn seek(&mut self, position: usize) {
        self.position = position;
        for layer in self.layers.values_mut() {
            (layer.recent, layer.states) = (None, Vec::new());
        }
    }

    /// How many tokens of its only sequence a step may take. Once a layer's slots are full, each token replaces a key that those
    /// before it need, so they go one by one.
    pub(super) fn room(&self, network: &Network) -> usize {
        let windows = network.blocks.iter().filter_map(|block| block.part.attention()?.scoring.window);
        windows.chain(self.window).min().unwrap_or(0).saturating_sub(self.position).max(1)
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

    pub(super) fn states(&mut self, layer: usize) -> &mut Vec<f32> {
        &mut self.layer(layer).states
    }

    fn layer(&mut self, layer: usize) -> &mut LayerCache<M> {
        self.layers.entry(layer).or_insert(LayerCache { keys_and_values: None, recent: None, states: Vec::new() })
    }
}

impl<M: Shaped> Cache<M> {
    /// Enters the latest tokens' keys and values. `sliding_window` is the layer's own.
    pub(super) fn store(
        &mut self,
        backend: &impl Backend<Matrix = M>,
        layer: usize,
        sliding_window: Option<usize>,
        (new, chunk_length): ([M; 2], usize),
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
        let (sequences, stored) = (new[0].columns() / chunk_length, &mut self.layer(layer).keys_and_values);
        stored.take_if(|stored| stored[0].columns() != slots * sequences);
        let empty = || new.each_ref().map(|new| backend.zeros(new.rows(), slots * sequences));
        for (stored, new) in stored.get_or_insert_with(empty).iter_mut().zip(&new) {
            backend.copy_to(new.whole(), stored, (0, slot * sequences));
        }
    }

    /// A layer's keys and values, and which of them each of so many queries sees.
    pub(super) fn stored(&self, layer: usize, queries: usize, chunk_length: usize) -> (&[M; 2], Mask) {
        let stored = self.layers[&layer].keys_and_values.as_ref().expect("they are stored before they are attended to");
        let mask = match (self.is_decoding(), chunk_length) {
            (false, _) => Mask::Chunk(chunk_length),
            (true, 1) => Mask::Slots((self.position + 1).min(stored[0].columns() / queries)),
            (true, _) => Mask::After(self.position),
        };
        (stored, mask)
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
        let (length, sequences) = (taps.row_length() as usize, new.columns() / chunk_length);
        let (recent, whole) = (&mut self.layer(layer).recent, length + chunk_length);
        let before = recent.take().unwrap_or_else(|| backend.zeros(new.rows(), length * sequences));
        let mut both = backend.zeros(new.rows(), whole * sequences);
        for sequence in 0..sequences {
            let own = |each: usize| sequence * each..(sequence + 1) * each;
            backend.copy_to(before.some_columns(own(length)), &mut both, (0, sequence * whole));
            backend.copy_to(new.some_columns(own(chunk_length)), &mut both, (0, sequence * whole + length));
        }
        let lasts = |count: usize| {
            Vec::from_iter((1..=sequences).flat_map(|sequence| sequence * whole - count..sequence * whole))
        };
        let convolved = backend.convolve(taps, &both, whole)?;
        *recent = Some(backend.gather(&[both], &lasts(length)));
        Ok(backend.gather(&[convolved], &lasts(chunk_length)))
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

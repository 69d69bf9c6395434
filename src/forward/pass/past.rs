//! What sequences that grow a token at a time remember of their earlier tokens.

use crate::arch::{Mixer, Network};
use crate::error::Result;
use crate::forward::backend::{Backend, Reach};
use crate::forward::view::Shaped;
use crate::model::Tensor;

/// Attention rests on a sequence's first tokens, and breaks down if they are forgotten (Xiao and others).
const SINKS: usize = 4;

pub struct Past<M> {
    pub(super) position: usize,
    /// The most keys that a layer keeps for a sequence: the sinks, and the latest.
    slots: usize,
    pub(super) layers: Vec<Memory<M>>,
}

pub(super) struct Memory<M> {
    pub keys_and_values: Vec<M>,
    /// For each sequence, as many inputs as the convolution has taps.
    recent: Option<M>,
    pub delta_states: Vec<f32>,
}

impl<M: Shaped> Past<M> {
    pub fn new(network: &Network, slots: usize) -> Self {
        let empty = |_| Memory { keys_and_values: Vec::new(), recent: None, delta_states: Vec::new() };
        Self { position: 0, slots: slots.max(SINKS + 1), layers: network.layers.iter().map(empty).collect() }
    }

    /// Enters the latest token's keys and values.
    pub(super) fn store(&mut self, backend: &impl Backend<Matrix = M>, layer: usize, window: Option<usize>, new: &[M]) {
        let (slots, sinks) = window.filter(|&window| window <= self.slots).map_or((self.slots, SINKS), |all| (all, 0));
        let slot = self.position.checked_sub(sinks).map_or(self.position, |later| sinks + later % (slots - sinks));
        let stored = &mut self.layers[layer].keys_and_values;
        if stored.is_empty() {
            stored.extend(new.iter().map(|new| backend.zeros(new.rows(), slots * new.columns())));
        }
        for (stored, new) in stored.iter_mut().zip(new) {
            backend.copy_to(new.whole(), stored, (0, slot * new.columns()));
        }
    }

    pub(super) fn reach(&self, layer: usize, sequences: usize) -> Reach {
        Reach::Slots((self.position + 1).min(self.layers[layer].keys_and_values[0].columns() / sequences))
    }

    pub(super) fn convolve(
        &mut self,
        backend: &impl Backend<Matrix = M>,
        layer: usize,
        taps: &Tensor,
        new: M,
    ) -> Result<M> {
        let (length, sequences, recent) = (taps.row_length() as usize, new.columns(), &mut self.layers[layer].recent);
        let before = recent.take().unwrap_or_else(|| backend.zeros(new.rows(), length * sequences));
        let shifted =
            |sequence| (sequence * length + 1..(sequence + 1) * length).chain([length * sequences + sequence]);
        let recent = recent.insert(backend.gather(&[before, new], &Vec::from_iter((0..sequences).flat_map(shifted))));
        let lasts = Vec::from_iter((1..=sequences).map(|sequence| sequence * length - 1));
        Ok(backend.gather(&[backend.convolve(taps, recent, length)?], &lasts))
    }
}

/// About what one sequence's past takes.
pub fn bytes_of_past(network: &Network, slots: usize) -> usize {
    let floats = |mixer: &Mixer| match mixer {
        Mixer::DeltaNet(net) => net.heads.value * net.heads.width.pow(2) + net.convolution.weights() as usize,
        Mixer::ShortConvolution(part) => part.convolution.weights() as usize,
        _ => mixer.heads().map_or(0, |heads| 2 * slots * heads.key_value * heads.width),
    };
    4 * network.layers.iter().map(|layer| floats(&layer.mixer)).sum::<usize>()
}

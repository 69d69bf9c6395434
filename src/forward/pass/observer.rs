//! What a pass shows of itself, and what it carries from one layer to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::arch::{Linear, SiteId};
use crate::error::Result;

/// A site, as all tokens pass it or as one expert sees it. A head of latent attention counts as an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tap {
    pub site: SiteId,
    pub expert: Option<usize>,
}

/// A batch of tokens at a tap. In a pass with two lanes, they are those of the quantized one.
pub struct Seen<'a, M> {
    pub values: &'a M,
    /// How much each token counts, unless they count alike.
    pub weights: Option<&'a [f32]>,
    pub drift: Option<Drift<M>>,
}

/// The original lane less the quantized one.
pub enum Drift<M> {
    /// At the site itself.
    Inputs(M),
    /// In the residual stream once the site's one matrix has added to it, in the units of that matrix's outputs.
    Outputs(M),
}

/// Sees the activation at every site. The provided methods see nothing.
pub trait Observer<M> {
    fn is_watching(&self) -> bool {
        true
    }

    fn observe(&mut self, _tap: Tap, _seen: Seen<'_, M>) -> Result<()> {
        Ok(())
    }

    /// No more tokens will pass; for an expert, there may have been none. The quantized lane has not yet gone through the
    /// site's matrices, unless it lies within latent attention.
    fn finish(&mut self, _tap: Tap) -> Result<()> {
        Ok(())
    }

    /// What the quantized lane multiplies by, if not by this.
    fn quantized(&self, _linear: &Linear) -> Option<Linear> {
        None
    }

    fn between_layers(&mut self, _state: &State<M>) -> Result<()> {
        Ok(())
    }
}

impl<M> Observer<M> for () {
    fn is_watching(&self) -> bool {
        false
    }
}

/// All that a pass needs to go on from a layer. Each list has an entry for each lane: the tokens go through the original
/// weights in the first, and through the quantized ones in a second.
#[derive(Serialize, Deserialize)]
pub struct State<M> {
    pub layer: usize,
    /// The residual stream, in batches.
    pub(super) streams: Vec<Vec<M>>,
    /// For each layer whose keys and values later ones take, those of every batch in turn.
    pub(super) reused: Vec<BTreeMap<usize, Vec<M>>>,
}

impl<M> State<M> {
    /// The first lane's residual stream, in batches.
    pub fn stream(&self) -> &[M] {
        &self.streams[0]
    }

    /// Takes the matrices in a fixed order.
    pub fn try_map<N>(&self, mut map: impl FnMut(&M) -> Result<N>) -> Result<State<N>> {
        let mut all = |matrices: &Vec<M>| matrices.iter().map(&mut map).collect::<Result<Vec<_>>>();
        let streams = self.streams.iter().map(&mut all).collect::<Result<_>>()?;
        let by_layer = |lane: &BTreeMap<usize, _>| lane.iter().map(|(&layer, kept)| Ok((layer, all(kept)?))).collect();
        Ok(State { layer: self.layer, streams, reused: self.reused.iter().map(by_layer).collect::<Result<_>>()? })
    }
}

//! A pass that is under way: the order of a layer's steps, and how its lanes and its observer take turns.

use std::ops::{Deref, RangeInclusive};

use super::{Drift, ForwardPass, Observer, Past, Seen, State, Tap};
use crate::arch::{Linear, Norm, SiteId, SiteKind};
use crate::error::Result;
use crate::format::measure::median;
use crate::forward::backend::{Backend, Span};
use crate::forward::view::Shaped;

pub const ORIGINAL: usize = 0;
pub const QUANTIZED: usize = 1;
/// A token whose state has more than so many times the median's squared norm counts for less in proportion. Otherwise
/// the attention sink, with its massive activations, would decide how a matrix corrects the stream.
const LARGEST_STATE: f32 = 4.0;

/// For each lane, its batches.
pub type Lanes<B> = Vec<Vec<<B as Backend>::Matrix>>;

pub struct Run<'a, B: Backend> {
    pass: &'a ForwardPass<'a, B>,
    pub observer: &'a mut dyn Observer<B::Matrix>,
    pub past: Option<&'a mut Past<B::Matrix>>,
    /// Its streams are out on loan during a layer.
    pub state: State<B::Matrix>,
}

/// One batch in one lane.
#[derive(Clone, Copy)]
pub struct Turn {
    pub lane: usize,
    pub batch: usize,
    /// Whether sites within the sublayer are shown to the observer.
    pub is_observed: bool,
}

/// The last matrix of a sublayer.
pub struct Ending<'a> {
    /// The sites that are finished before the quantized lane goes through it. The last is its own.
    pub sites: RangeInclusive<SiteKind>,
    pub matrix: &'a Linear,
    pub post_norm: Option<&'a Norm>,
}

impl<'a, B: Backend> Deref for Run<'a, B> {
    type Target = ForwardPass<'a, B>;

    fn deref(&self) -> &Self::Target {
        self.pass
    }
}

impl<'a, B: Backend> Run<'a, B> {
    pub fn new(
        pass: &'a ForwardPass<'a, B>,
        observer: &'a mut dyn Observer<B::Matrix>,
        past: Option<&'a mut Past<B::Matrix>>,
        state: State<B::Matrix>,
    ) -> Self {
        Self { pass, observer, past, state }
    }

    pub fn next_layer(&mut self) -> Result<()> {
        let ForwardPass { backend, network, chunks, monitor, .. } = *self.pass;
        let (layer, mut streams) = (&network.layers[self.state.layer], std::mem::take(&mut self.state.streams));
        self.mix(layer, &mut streams)?;
        monitor.advance(chunks.tokens.len() as u64);
        self.feed_forward(layer, &mut streams)?;
        monitor.advance(chunks.tokens.len() as u64);
        if let Some(own) = &layer.own_embedding {
            self.add_own_embedding(own, &mut streams)?;
        }
        if let Some(scale) = &layer.output_scale {
            let scale = scale.to_vec()?;
            streams.iter_mut().flatten().for_each(|batch| backend.scale(batch, &scale));
        }
        (self.state.streams, self.state.layer) = (streams, self.state.layer + 1);
        self.observer.between_layers(&self.state)
    }

    /// Returns the original lane's inputs of the output matrix.
    pub fn complete(mut self) -> Result<Vec<B::Matrix>> {
        let ForwardPass { backend, network, .. } = *self.pass;
        while self.state.layer < network.layers.len() {
            self.next_layer()?;
        }
        let mut streams = std::mem::take(&mut self.state.streams);
        for batch in streams.iter_mut().flatten() {
            *batch = backend.norm(&network.output_norm, batch)?;
        }
        self.observe_batches(SiteKind::Output, None, &streams)?;
        Ok(streams.swap_remove(ORIGINAL))
    }

    pub fn span(&self) -> Span {
        Span { first: self.past.as_ref().map_or(0, |past| past.position), length: self.chunks.length }
    }

    pub fn tap(&self, kind: SiteKind, expert: Option<usize>) -> Tap {
        Tap { site: SiteId { layer: self.state.layer, kind }, expert }
    }

    pub fn linear(&self, lane: usize, linear: &Linear, inputs: &B::Matrix, scale: f32) -> Result<B::Matrix> {
        self.backend.linear(self.replacement(lane, linear).as_ref().unwrap_or(linear), inputs, scale)
    }

    pub fn normed(&self, norm: Option<&Norm>, values: B::Matrix) -> Result<B::Matrix> {
        if let Some(norm) = norm { self.backend.norm(norm, &values) } else { Ok(values) }
    }

    /// The first site of a sublayer.
    pub fn observe_inputs(&mut self, kind: SiteKind, norm: Option<&Norm>, streams: &Lanes<B>) -> Result<()> {
        self.observe_batches(kind, norm, streams)?;
        self.observer.finish(self.tap(kind, None))
    }

    /// `lanes` has the same tokens in each.
    pub fn observe_lanes(&mut self, tap: Tap, lanes: &[&B::Matrix], weights: Option<&[f32]>) -> Result<()> {
        let drift = lanes.get(QUANTIZED).map(|quantized| Drift::Inputs(self.difference(lanes[ORIGINAL], quantized)));
        self.observer.observe(tap, Seen { values: lanes[lanes.len() - 1], weights, drift })
    }

    /// Adds a sublayer's outputs to `sums`. From a batch of those, `hidden` makes the inputs of its last matrix.
    pub fn add_sublayer(
        &mut self,
        ending: &Ending<'_>,
        sums: &mut Lanes<B>,
        hidden: impl Fn(&mut Self, Turn, &B::Matrix) -> Result<B::Matrix>,
    ) -> Result<()> {
        let (tap, has_two_lanes) = (self.tap(*ending.sites.end(), None), sums.len() > 1);
        let keeps = 4 * ending.matrix.inputs() * self.chunks.tokens.len() <= self.backend.spare_bytes();
        let mut kept = Vec::new();
        for batch in 0..sums[ORIGINAL].len() {
            self.monitor.check_interrupted()?;
            let turn = Turn { lane: ORIGINAL, batch, is_observed: !has_two_lanes };
            let original = hidden(self, turn, &sums[ORIGINAL][batch])?;
            self.add_output(ORIGINAL, ending, &original, &mut sums[ORIGINAL][batch])?;
            if !has_two_lanes {
                self.observe_lanes(tap, &[&original], None)?;
                continue;
            }
            let quantized = hidden(self, Turn { lane: QUANTIZED, batch, is_observed: true }, &sums[QUANTIZED][batch])?;
            self.observe_ending(ending, [&original, &quantized], [&sums[ORIGINAL][batch], &sums[QUANTIZED][batch]])?;
            kept.extend(keeps.then_some(quantized));
        }
        self.finish(&ending.sites)?;

        let mut kept = kept.into_iter();
        for (batch, sums) in sums.get_mut(QUANTIZED).into_iter().flatten().enumerate() {
            self.monitor.check_interrupted()?;
            let turn = Turn { lane: QUANTIZED, batch, is_observed: false };
            let inputs = kept.next().map_or_else(|| hidden(self, turn, sums), Ok)?;
            self.add_output(QUANTIZED, ending, &inputs, sums)?;
        }
        self.release_weights();
        Ok(())
    }

    /// A step of generating is soon followed by another.
    pub fn release_weights(&self) {
        if self.past.is_none() {
            self.backend.release_weights();
        }
    }

    fn observe_batches(&mut self, kind: SiteKind, norm: Option<&Norm>, streams: &Lanes<B>) -> Result<()> {
        for batch in 0..if self.observer.is_watching() { streams[ORIGINAL].len() } else { 0 } {
            self.monitor.check_interrupted()?;
            let lanes = streams.iter().map(|stream| &stream[batch]);
            let normed = norm.map(|norm| lanes.clone().map(|lane| self.backend.norm(norm, lane)).collect());
            let normed: Option<Vec<_>> = normed.transpose()?;
            let lanes = normed.as_ref().map_or_else(|| lanes.collect(), Vec::from_iter);
            self.observe_lanes(self.tap(kind, None), &lanes, None)?;
        }
        Ok(())
    }

    /// The original stream has had the sublayer's output added, and the quantized one has not.
    fn observe_ending(&mut self, ending: &Ending<'_>, inputs: [&B::Matrix; 2], streams: [&B::Matrix; 2]) -> Result<()> {
        let (backend, tap, scale) = (self.backend, self.tap(*ending.sites.end(), None), self.network.residual_scale);
        let sizes = backend.squares(streams[ORIGINAL].whole())?;
        let limit = LARGEST_STATE * median(&sizes);
        let weights = &Vec::from_iter(sizes.iter().map(|size| (limit / size).min(1.0)))[..];
        // Only a matrix that adds its own product to the stream can be asked to undo the stream's drift.
        if ending.post_norm.is_some() || ending.matrix.scale.is_some() {
            return self.observe_lanes(tap, &inputs, Some(weights));
        }
        let mut drift = self.difference(streams[ORIGINAL], streams[QUANTIZED]);
        backend.scale(&mut drift, &[scale.recip()]);
        backend.add_linear(ending.matrix, inputs[QUANTIZED], -1.0, &mut drift)?;
        let seen = Seen { values: inputs[QUANTIZED], weights: Some(weights), drift: Some(Drift::Outputs(drift)) };
        self.observer.observe(tap, seen)
    }

    fn add_output(&self, lane: usize, ending: &Ending<'_>, inputs: &B::Matrix, sums: &mut B::Matrix) -> Result<()> {
        let (backend, scale, replaced) =
            (self.backend, self.network.residual_scale, self.replacement(lane, ending.matrix));
        let matrix = replaced.as_ref().unwrap_or(ending.matrix);
        let Some(norm) = ending.post_norm else { return backend.add_linear(matrix, inputs, scale, sums) };
        backend.add(&backend.norm(norm, &backend.linear(matrix, inputs, 1.0)?)?, scale, sums);
        Ok(())
    }

    /// Those of these sites that the layer has. None may be one of routed experts.
    fn finish(&mut self, kinds: &RangeInclusive<SiteKind>) -> Result<()> {
        let network = self.network;
        for site in network.sites_in(self.state.layer).filter(|site| kinds.contains(&site.kind)) {
            match network.site(site).experts() {
                0 => self.observer.finish(Tap { site, expert: None })?,
                heads => (0..heads).try_for_each(|head| self.observer.finish(Tap { site, expert: Some(head) }))?,
            }
        }
        Ok(())
    }

    fn replacement(&self, lane: usize, linear: &Linear) -> Option<Linear> {
        (lane == QUANTIZED).then(|| self.observer.quantized(linear)).flatten()
    }

    fn difference(&self, one: &B::Matrix, other: &B::Matrix) -> B::Matrix {
        let mut difference = self.backend.select(one, one.rows(), 0..one.rows());
        self.backend.add(other, -1.0, &mut difference);
        difference
    }
}

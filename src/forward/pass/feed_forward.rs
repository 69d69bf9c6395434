//! Running MLPs, experts, and a layer's own embedding.

use super::Seen;
use super::routing::{Route, route};
use super::run::{Ending, Lanes, ORIGINAL, QUANTIZED, Run};
use crate::arch::*;
use crate::error::Result;
use crate::forward::backend::Backend;
use crate::forward::view::Shaped;

impl<B: Backend> Run<'_, B> {
    pub(super) fn feed_forward(&mut self, layer: &Layer, streams: &mut Lanes<B>) -> Result<()> {
        let (backend, norm, post_norm) =
            (self.backend, &layer.feed_forward_norm, layer.feed_forward_post_norm.as_ref());
        let ending = |site, matrix, post_norm| Ending { sites: site..=site, matrix, post_norm };
        self.observe_inputs(SiteKind::FeedForwardInput, Some(norm), streams)?;
        match &layer.feed_forward {
            FeedForward::Dense(mlp) => self.add_sublayer(
                &ending(SiteKind::FeedForwardHidden, &mlp.down, post_norm),
                streams,
                |run, turn, batch| run.hidden(turn.lane, mlp, &backend.norm(norm, batch)?),
            ),
            FeedForward::Experts(experts) => {
                let inputs = self.normed_lanes(norm, streams)?;
                let routes = self.routes(experts, &inputs[ORIGINAL], None)?;
                if let Some(shared) = &experts.shared {
                    self.add_sublayer(&ending(SiteKind::SharedHidden, &shared.down, None), streams, |run, turn, _| {
                        let inputs = &inputs[turn.lane][turn.batch];
                        let mut hidden = run.hidden(turn.lane, shared, inputs)?;
                        if let Some(gate) = &experts.shared_gate {
                            let gates =
                                backend.activate(Activation::Sigmoid, run.linear(turn.lane, gate, inputs, 1.0)?, None);
                            backend.scale(&mut hidden, &backend.to_vec(&gates)?);
                        }
                        Ok(hidden)
                    })?;
                }
                self.add_experts(experts, (&inputs, SiteKind::FeedForwardInput), &routes, streams)
            }
            FeedForward::Both(both) => {
                let routes = self.routes(&both.experts, &streams[ORIGINAL], Some(&both.router_norm))?;
                let inputs = self.normed_lanes(&both.experts_norm, streams)?;
                self.observe_inputs(SiteKind::ExpertInput, None, &inputs)?;
                let zeros = |batch: &B::Matrix| backend.zeros(batch.rows(), batch.columns());
                let mut sums = streams.iter().map(|stream| stream.iter().map(zeros).collect()).collect();
                self.add_experts(&both.experts, (&inputs, SiteKind::ExpertInput), &routes, &mut sums)?;
                drop(inputs);
                sums = self.normed_lanes(&both.experts_post_norm, &sums)?;
                let ending = ending(SiteKind::SharedHidden, &both.dense.down, Some(&both.dense_post_norm));
                self.add_sublayer(&ending, &mut sums, |run, turn, _| {
                    run.hidden(turn.lane, &both.dense, &backend.norm(norm, &streams[turn.lane][turn.batch])?)
                })?;
                for (sum, batch) in sums.into_iter().flatten().zip(streams.iter_mut().flatten()) {
                    backend.add(&self.normed(post_norm, sum)?, 1.0, batch);
                }
                Ok(())
            }
        }
    }

    pub(super) fn add_own_embedding(&mut self, own: &LayerEmbedding, streams: &mut Lanes<B>) -> Result<()> {
        let (backend, network, span, site) = (self.backend, self.network, self.span(), SiteKind::LayerEmbeddingHidden);
        self.observe_inputs(SiteKind::LayerEmbeddingInput, None, streams)?;
        let ending = Ending { sites: site..=site, matrix: &own.output, post_norm: Some(&own.post_norm) };
        let tokens = Vec::from_iter(self.batches());
        self.add_sublayer(&ending, streams, |run, turn, batch| {
            let main = backend.embed(&network.embedding, tokens[turn.batch], span)?;
            let projected = backend.linear(&own.projection, &main, (network.width as f32).sqrt().recip())?;
            let mut inputs = backend.embed(&own.embedding, tokens[turn.batch], span)?;
            backend.add(&backend.norm(&own.projection_norm, &projected)?, 1.0, &mut inputs);
            backend.scale(&mut inputs, &[std::f32::consts::FRAC_1_SQRT_2]);
            Ok(backend.activate(Activation::Gelu, inputs, Some(run.linear(turn.lane, &own.gate, batch, 1.0)?)))
        })
    }

    /// The inputs of the MLP's down matrix.
    fn hidden(&self, lane: usize, mlp: &Mlp, inputs: &B::Matrix) -> Result<B::Matrix> {
        let up = self.linear(lane, &mlp.up, inputs, 1.0)?;
        let gate = mlp.gate.as_ref().map(|gate| self.linear(lane, gate, inputs, 1.0)).transpose()?;
        Ok(self.backend.activate(mlp.activation, up, gate))
    }

    fn normed_lanes(&self, norm: &Norm, lanes: &Lanes<B>) -> Result<Lanes<B>> {
        lanes.iter().map(|lane| lane.iter().map(|batch| self.backend.norm(norm, batch)).collect()).collect()
    }

    /// Both lanes take the original's routes, so that an expert has the same tokens in each to compare.
    fn routes(&self, experts: &Experts, batches: &[B::Matrix], norm: Option<&Norm>) -> Result<Vec<Route>> {
        let (backend, mut logits) = (self.backend, Vec::new());
        for batch in batches {
            let normed = norm.map(|norm| backend.norm(norm, batch)).transpose()?;
            let inputs = normed.as_ref().unwrap_or(batch);
            logits.extend(backend.to_vec(&backend.linear(&experts.router.logits, inputs, 1.0)?)?);
        }
        route(&experts.router, &logits)
    }

    fn add_experts(
        &mut self,
        experts: &Experts,
        (inputs, site): (&Lanes<B>, SiteKind),
        routes: &[Route],
        sums: &mut Lanes<B>,
    ) -> Result<()> {
        let (backend, size, scale) = (self.backend, self.batch_tokens(), self.network.residual_scale);
        for (index, route) in routes.iter().enumerate() {
            self.monitor.check_interrupted()?;
            let [input_tap, hidden_tap] = [site, SiteKind::FeedForwardHidden].map(|kind| self.tap(kind, Some(index)));
            // An error in an expert's output reaches the residual stream times the expert's share.
            let weights = Vec::from_iter(route.weights.iter().map(|share| share * share));
            let batches = route.tokens.chunks(size).zip(route.weights.chunks(size)).zip(weights.chunks(size));
            for ((tokens, _), weights) in batches.clone().take(if self.observer.is_watching() { usize::MAX } else { 0 })
            {
                let values = &backend.gather(&inputs[inputs.len() - 1], tokens);
                self.observer.observe(input_tap, Seen { values, weights: Some(weights), drift: None })?;
            }
            self.observer.finish(input_tap)?;

            let (mlp, mut kept) = (experts.expert(index), Vec::new());
            let mut add = |run: &Self, lane: usize, hidden: &B::Matrix, tokens, shares| {
                let outputs = run.linear(lane, &mlp.down, hidden, scale);
                outputs.map(|outputs| backend.scatter_add(&outputs, tokens, shares, &mut sums[lane]))
            };
            for ((tokens, shares), weights) in batches.clone() {
                let in_lane = |lane: usize| self.hidden(lane, &mlp, &backend.gather(&inputs[lane], tokens));
                let hidden = (0..inputs.len()).map(in_lane).collect::<Result<Vec<_>>>()?;
                self.observe_lanes(hidden_tap, &Vec::from_iter(&hidden), Some(weights))?;
                add(self, ORIGINAL, &hidden[ORIGINAL], tokens, shares)?;
                kept.extend(hidden.into_iter().nth(QUANTIZED));
            }
            self.observer.finish(hidden_tap)?;
            for (hidden, ((tokens, shares), _)) in kept.into_iter().zip(batches) {
                add(self, QUANTIZED, &hidden, tokens, shares)?;
            }
            self.release_weights();
        }
        Ok(())
    }
}

//! Running attention, and what some layers have in its place.

use super::run::{Ending, Lanes, Run, Turn};
use crate::arch::*;
use crate::error::Result;
use crate::forward::backend::{Backend, Reach};
use crate::forward::view::Shaped;
use crate::model::Tensor;

impl<B: Backend> Run<'_, B> {
    pub(super) fn mix(&mut self, layer: &Layer, streams: &mut Lanes<B>) -> Result<()> {
        self.observe_inputs(SiteKind::AttentionInput, Some(&layer.mixer_norm), streams)?;
        let sites = SiteKind::LatentQuery..=SiteKind::AttentionOutput;
        let ending = Ending { sites, matrix: layer.mixer.output(), post_norm: layer.mixer_post_norm.as_ref() };
        self.add_sublayer(&ending, streams, |run, turn, batch| {
            let inputs = run.backend.norm(&layer.mixer_norm, batch)?;
            match &layer.mixer {
                Mixer::Attention(attention) => run.attention(turn, attention, inputs),
                Mixer::Latent(latent) => run.latent_attention(turn, latent, inputs),
                Mixer::DeltaNet(net) => run.delta_net(turn.lane, net, inputs),
                Mixer::ShortConvolution(convolution) => run.short_convolution(turn.lane, convolution, inputs),
            }
        })
    }

    fn attention(&mut self, turn: Turn, attention: &Attention, inputs: B::Matrix) -> Result<B::Matrix> {
        let (backend, span, width, layer) = (self.backend, self.span(), attention.heads.width, self.state.layer);
        let (mut queries, mut gates) = (self.linear(turn.lane, &attention.query, &inputs, 1.0)?, None);
        if attention.is_gated {
            gates = Some(backend.select(&queries, 2 * width, width..2 * width));
            queries = backend.select(&queries, 2 * width, 0..width);
        }
        let mut queries = self.normed(attention.query_norm.as_ref(), queries)?;
        let project =
            |linear, norm: &Option<Norm>| self.normed(norm.as_ref(), self.linear(turn.lane, linear, &inputs, 1.0)?);
        let mut own = match attention.own() {
            Some(own) => vec![project(&own.key, &own.key_norm)?, project(&own.value, &own.value_norm)?],
            None => Vec::new(),
        };
        drop(inputs);
        if let Some(rope) = &attention.rope {
            backend.rope(rope, width, &mut Vec::from_iter([&mut queries].into_iter().chain(own.first_mut())), span)?;
        }
        if let Some(Temperature { growth, period }) = attention.scoring.temperature {
            let factor = |position: usize| 1.0 + growth * libm::log1pf((position / period) as f32);
            backend.scale(&mut queries, &span.positions().map(factor).collect::<Vec<_>>());
        }
        let codecs = self.cache.codecs(&self.network.layers[layer].mixer);
        for (codec, heads) in codecs.into_iter().zip(&mut own) {
            codec.map(|codec| backend.round_trip(codec, heads)).transpose()?;
        }
        codecs[0].map(|keys| backend.round_queries(keys, &mut queries)).transpose()?;

        self.remember(&attention.scoring, &own);
        let (source, of_batch) = match attention.source {
            KeySource::Layer(source) => (source, &self.state.reused[turn.lane][&source][2 * turn.batch..]),
            KeySource::Own(_) => (layer, &own[..]),
        };
        let mixed = self.attend(attention.heads, &attention.scoring, &queries, source, of_batch)?;
        if let Some(kept) = self.state.reused[turn.lane].get_mut(&layer) {
            // The quantized lane may go through its batches twice.
            kept.truncate(2 * turn.batch);
            kept.extend(own);
        }
        Ok(if gates.is_some() { backend.activate(Activation::Sigmoid, mixed, gates) } else { mixed })
    }

    fn latent_attention(&mut self, turn: Turn, latent: &LatentAttention, inputs: B::Matrix) -> Result<B::Matrix> {
        let (backend, heads, lane, layer) = (self.backend, latent.heads(), turn.lane, self.state.layer);
        let (plain, rotated, rank) = (latent.absorb_query.inputs(), latent.rope.width, latent.expand_value.inputs());
        let observe = |run: &mut Self, kind, head, values: &B::Matrix| match turn.is_observed {
            true => run.observe_lanes(run.tap(kind, head), &[values], None),
            false => Ok(()),
        };
        let queries = if let Some((down, norm)) = &latent.query_latent {
            let low_rank = backend.norm(norm, &self.linear(lane, down, &inputs, 1.0)?)?;
            observe(self, SiteKind::LatentQuery, None, &low_rank)?;
            self.linear(lane, &latent.query, &low_rank, 1.0)?
        } else {
            self.linear(lane, &latent.query, &inputs, 1.0)?
        };
        let keys = self.linear(lane, &latent.key, &inputs, 1.0)?;
        let mut rotated_queries = backend.select(&queries, plain + rotated, plain..plain + rotated);
        let mut rotated_key = backend.select(&keys, heads.width, rank..heads.width);
        backend.rope(&latent.rope, rotated, &mut [&mut rotated_queries, &mut rotated_key], self.span())?;
        let normed = backend.norm(&latent.latent_norm, &backend.select(&keys, heads.width, 0..rank))?;
        let mut keys = backend.concatenate(&[normed, rotated_key]);
        let [codec, _] = self.cache.codecs(&self.network.layers[layer].mixer);
        codec.map(|codec| backend.round_trip(codec, &mut keys)).transpose()?;
        let values = backend.select(&keys, heads.width, 0..rank);
        let own = [keys, values];
        self.remember(&latent.scoring, &own);

        // A head at a time: in the latent space, all their queries together would be ten times as wide as the model.
        let (mut outputs, one_head) = (Vec::new(), Heads { query: 1, ..heads });
        for head in 0..heads.query {
            let part =
                |all, each: usize, taken| backend.select(all, heads.query * each, head * each..head * each + taken);
            let query = part(&queries, plain + rotated, plain);
            observe(self, SiteKind::HeadQuery, Some(head), &query)?;
            let absorbed = self.linear(lane, &latent.absorb_query.matrix(head), &query, 1.0)?;
            let mut query = backend.concatenate(&[absorbed, part(&rotated_queries, rotated, rotated)]);
            codec.map(|keys| backend.round_queries(keys, &mut query)).transpose()?;
            let mixed = self.attend(one_head, &latent.scoring, &query, layer, &own)?;
            observe(self, SiteKind::HeadLatent, Some(head), &mixed)?;
            outputs.push(self.linear(lane, &latent.expand_value.matrix(head), &mixed, 1.0)?);
        }
        Ok(backend.concatenate(&outputs))
    }

    fn remember(&mut self, scoring: &Scoring, keys_and_values: &[B::Matrix]) {
        let (backend, layer) = (self.backend, self.state.layer);
        self.past.iter_mut().for_each(|past| past.store(backend, layer, scoring.window, keys_and_values));
    }

    /// Over the keys and values of the layer `source`: those of the past if there is one, or else `of_batch`.
    fn attend(
        &self,
        heads: Heads,
        scoring: &Scoring,
        queries: &B::Matrix,
        source: usize,
        of_batch: &[B::Matrix],
    ) -> Result<B::Matrix> {
        let (stored, reach) = match &self.past {
            Some(past) => (&past.layers[source].keys_and_values[..], past.reach(source, queries.columns())),
            None => (of_batch, Reach::Chunk(self.chunks.length)),
        };
        self.backend.attend(heads, scoring, [queries, &stored[0], &stored[1]], reach)
    }

    fn delta_net(&mut self, lane: usize, net: &DeltaNet, inputs: B::Matrix) -> Result<B::Matrix> {
        let (backend, length, layer) = (self.backend, self.chunks.length, self.state.layer);
        let convolved = self.convolve(&net.convolution, self.linear(lane, &net.projection, &inputs, 1.0)?)?;
        let convolved = backend.activate(Activation::Silu, convolved, None);
        let project = |linear| self.linear(lane, linear, &inputs, 1.0);
        let [betas, alphas] = match &net.rates {
            Rates::Apart { beta, alpha } => [project(beta)?, project(alpha)?],
            Rates::ByKeyHead(both) => {
                let (both, each) = (project(both)?, net.heads.value / net.heads.key);
                [0..each, each..2 * each].map(|part| backend.select(&both, 2 * each, part))
            }
        };
        let (gates, fresh) = (project(&net.gate)?, &mut Vec::new());
        let states = self.past.as_mut().map_or(fresh, |past| &mut past.layers[layer].delta_states);
        let heads = backend.delta_rule(net, [&convolved, &betas, &alphas], length, states)?;
        Ok(backend.activate(Activation::Silu, backend.norm(&net.norm, &heads)?, Some(gates)))
    }

    fn short_convolution(&mut self, lane: usize, part: &ShortConvolution, inputs: B::Matrix) -> Result<B::Matrix> {
        let backend = self.backend;
        let [b, c, x] = part.projection.each_ref().map(|linear| self.linear(lane, linear, &inputs, 1.0));
        let convolved = self.convolve(&part.convolution, backend.activate(Activation::Identity, x?, Some(b?)))?;
        Ok(backend.activate(Activation::Identity, convolved, Some(c?)))
    }

    fn convolve(&mut self, taps: &Tensor, inputs: B::Matrix) -> Result<B::Matrix> {
        let (backend, length) = (self.backend, self.chunks.length);
        match &mut self.past {
            Some(past) => past.convolve(backend, self.state.layer, taps, inputs),
            None => backend.convolve(taps, &inputs, length),
        }
    }
}

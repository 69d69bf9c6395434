//! Running attention, and what some layers have in its place.

use super::{Run, Tap};
use crate::arch::*;
use crate::error::Result;
use crate::forward::backend::Backend;

impl<B: Backend> Run<'_, B> {
    /// Adds the sublayer's output to the stream's batch number `batch`.
    pub(super) fn mix(&mut self, layer: &Layer, batch: usize, stream: &mut B::Activations) -> Result<()> {
        let inputs = self.backend.norm(&layer.mixer_norm, stream)?;
        self.observe(SiteKind::AttentionInput, &inputs);
        let mixed = match &layer.mixer {
            Mixer::Attention(attention) => self.attention(attention, inputs, batch)?,
            Mixer::Latent(latent) => self.latent_attention(latent, inputs)?,
            Mixer::DeltaNet(net) => self.delta_net(net, inputs)?,
            Mixer::ShortConvolution(convolution) => self.short_convolution(convolution, inputs)?,
        };
        self.observe(SiteKind::AttentionOutput, &mixed);
        self.add_output(layer.mixer.output(), &mixed, layer.mixer_post_norm.as_ref(), stream)
    }

    fn attention(&mut self, attention: &Attention, inputs: B::Activations, batch: usize) -> Result<B::Activations> {
        let (backend, length, width) = (self.backend, self.chunks.length, attention.heads.width);
        let (mut queries, mut gates) = (backend.linear(&attention.query, &inputs, 1.0)?, None);
        if attention.is_gated {
            gates = Some(backend.select(&queries, 2 * width, width..2 * width));
            queries = backend.select(&queries, 2 * width, 0..width);
        }
        let mut queries = self.normed(attention.query_norm.as_ref(), queries)?;
        let project = |linear, norm: &Option<Norm>| self.normed(norm.as_ref(), backend.linear(linear, &inputs, 1.0)?);
        let mut own = match attention.own() {
            Some(own) => Some([project(&own.key, &own.key_norm)?, project(&own.value, &own.value_norm)?]),
            None => None,
        };
        drop(inputs);
        if let Some(rope) = &attention.rope {
            let mut heads = Vec::from_iter([&mut queries].into_iter().chain(own.as_mut().map(|[keys, _]| keys)));
            backend.rope(rope, width, &mut heads, length)?;
        }
        if let Some(Temperature { growth, period }) = attention.scoring.temperature {
            let factor = |position: usize| 1.0 + growth * libm::log1pf((position / period) as f32);
            backend.scale(&mut queries, &(0..length).map(factor).collect::<Vec<_>>());
        }
        let codecs = self.cache.codecs(&self.network.layers[self.layer].mixer);
        for (codec, heads) in codecs.into_iter().zip(own.iter_mut().flatten()) {
            codec.map(|codec| backend.round_trip(codec, heads)).transpose()?;
        }
        codecs[0].map(|keys| backend.round_queries(keys, &mut queries)).transpose()?;

        let [keys, values] = match &attention.source {
            KeySource::Layer(source) => &self.reused[source][batch],
            KeySource::Own(_) => own.as_ref().expect("they were made above"),
        };
        let mixed = backend.attend(attention.heads, &attention.scoring, [&queries, keys, values], length)?;
        if let Some(kept) = self.reused.get_mut(&self.layer) {
            kept.extend(own);
        }
        Ok(if gates.is_some() { backend.activate(Activation::Sigmoid, mixed, gates) } else { mixed })
    }

    fn latent_attention(&mut self, latent: &LatentAttention, inputs: B::Activations) -> Result<B::Activations> {
        let (backend, length, heads) = (self.backend, self.chunks.length, latent.heads());
        let (plain, rotated, rank) = (latent.absorb_query.inputs(), latent.rope.width, latent.expand_value.inputs());
        let queries = if let Some((down, norm)) = &latent.query_latent {
            let low_rank = backend.norm(norm, &backend.linear(down, &inputs, 1.0)?)?;
            self.observe(SiteKind::LatentQuery, &low_rank);
            backend.linear(&latent.query, &low_rank, 1.0)?
        } else {
            backend.linear(&latent.query, &inputs, 1.0)?
        };
        let keys = backend.linear(&latent.key, &inputs, 1.0)?;
        let mut rotated_queries = backend.select(&queries, plain + rotated, plain..plain + rotated);
        let mut rotated_key = backend.select(&keys, heads.width, rank..heads.width);
        backend.rope(&latent.rope, rotated, &mut [&mut rotated_queries, &mut rotated_key], length)?;
        let normed = backend.norm(&latent.latent_norm, &backend.select(&keys, heads.width, 0..rank))?;
        let mut keys = backend.concatenate(&[normed, rotated_key]);
        let [codec, _] = self.cache.codecs(&self.network.layers[self.layer].mixer);
        codec.map(|codec| backend.round_trip(codec, &mut keys)).transpose()?;
        let values = backend.select(&keys, heads.width, 0..rank);

        // A head at a time: in the latent space, all their queries together would be ten times as wide as the model.
        let (mut outputs, one_head, layer) = (Vec::new(), Heads { query: 1, ..heads }, self.layer);
        for head in 0..heads.query {
            let part =
                |all, each: usize, taken| backend.select(all, heads.query * each, head * each..head * each + taken);
            let tap = |kind| Tap { site: SiteId { layer, kind }, expert: Some(head) };
            let query = part(&queries, plain + rotated, plain);
            self.observer.observe(tap(SiteKind::HeadQuery), &query, None);
            let absorbed = backend.linear(&latent.absorb_query.matrix(head), &query, 1.0)?;
            let mut query = backend.concatenate(&[absorbed, part(&rotated_queries, rotated, rotated)]);
            codec.map(|keys| backend.round_queries(keys, &mut query)).transpose()?;
            let mixed = backend.attend(one_head, &latent.scoring, [&query, &keys, &values], length)?;
            self.observer.observe(tap(SiteKind::HeadLatent), &mixed, None);
            outputs.push(backend.linear(&latent.expand_value.matrix(head), &mixed, 1.0)?);
        }
        Ok(backend.concatenate(&outputs))
    }

    fn delta_net(&self, net: &DeltaNet, inputs: B::Activations) -> Result<B::Activations> {
        let (backend, length) = (self.backend, self.chunks.length);
        let project = |linear| backend.linear(linear, &inputs, 1.0);
        let convolved = backend.convolve(&net.convolution, &project(&net.projection)?, length)?;
        let convolved = backend.activate(Activation::Silu, convolved, None);
        let [betas, alphas] = match &net.rates {
            Rates::Apart { beta, alpha } => [project(beta)?, project(alpha)?],
            Rates::ByKeyHead(both) => {
                let (both, each) = (project(both)?, net.heads.value / net.heads.key);
                [0..each, each..2 * each].map(|part| backend.select(&both, 2 * each, part))
            }
        };
        let heads = backend.delta_rule(net, [&convolved, &betas, &alphas], length)?;
        Ok(backend.activate(Activation::Silu, backend.norm(&net.norm, &heads)?, Some(project(&net.gate)?)))
    }

    fn short_convolution(&self, part: &ShortConvolution, inputs: B::Activations) -> Result<B::Activations> {
        let backend = self.backend;
        let [b, c, x] = part.projection.each_ref().map(|linear| backend.linear(linear, &inputs, 1.0));
        let gated = backend.activate(Activation::Identity, x?, Some(b?));
        let convolved = backend.convolve(&part.convolution, &gated, self.chunks.length)?;
        Ok(backend.activate(Activation::Identity, convolved, Some(c?)))
    }
}

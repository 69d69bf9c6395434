//! Running MLPs, experts, and a layer's own embedding.

use super::routing::route;
use super::{Run, Tap};
use crate::arch::*;
use crate::error::Result;
use crate::forward::backend::Backend;

impl<B: Backend> Run<'_, B> {
    pub(super) fn feed_forward(&mut self, layer: &Layer, stream: &mut [B::Activations]) -> Result<()> {
        let (backend, norm, post_norm) =
            (self.backend, &layer.feed_forward_norm, layer.feed_forward_post_norm.as_ref());
        match &layer.feed_forward {
            FeedForward::Dense(mlp) => {
                for (batch, tokens) in stream.iter_mut().zip(self.batches()) {
                    let inputs = backend.norm(norm, batch)?;
                    self.observe(SiteKind::FeedForwardInput, &inputs);
                    let hidden = self.hidden(mlp, &inputs, self.tap(SiteKind::FeedForwardHidden), None)?;
                    drop(inputs);
                    self.add_output(&mlp.down, &hidden, post_norm, batch)?;
                    self.monitor.advance(tokens.len() as u64);
                }
                self.finish(SiteKind::FeedForwardInput..=SiteKind::FeedForwardHidden)
            }
            FeedForward::Experts(experts) => {
                let inputs = self.normed_batches(norm, stream, SiteKind::FeedForwardInput)?;
                let logits = self.router_logits(experts, &inputs, None)?;
                for (shared, (inputs, batch)) in experts.shared.iter().cycle().zip(inputs.iter().zip(&mut *stream)) {
                    let mut hidden = self.hidden(shared, inputs, self.tap(SiteKind::SharedHidden), None)?;
                    if let Some(gate) = &experts.shared_gate {
                        let gates = backend.activate(Activation::Sigmoid, backend.linear(gate, inputs, 1.0)?, None);
                        backend.scale(&mut hidden, &backend.to_vec(&gates));
                    }
                    self.add_output(&shared.down, &hidden, None, batch)?;
                }
                // The experts lean on the statistics of their input, so that site is the last before them.
                self.finish(SiteKind::SharedHidden..=SiteKind::SharedHidden)?;
                self.add_experts(experts, (&inputs, SiteKind::FeedForwardInput), &logits, stream)
            }
            FeedForward::Both(both) => {
                let logits = self.router_logits(&both.experts, stream, Some(&both.router_norm))?;
                let inputs = self.normed_batches(&both.experts_norm, stream, SiteKind::ExpertInput)?;
                let mut sums: Vec<_> =
                    self.batches().map(|tokens| backend.zeros(self.network.width, tokens.len())).collect();
                self.add_experts(&both.experts, (&inputs, SiteKind::ExpertInput), &logits, &mut sums)?;
                drop(inputs);
                for (batch, experts) in stream.iter_mut().zip(sums) {
                    let inputs = backend.norm(norm, batch)?;
                    self.observe(SiteKind::FeedForwardInput, &inputs);
                    let hidden = self.hidden(&both.dense, &inputs, self.tap(SiteKind::SharedHidden), None)?;
                    let mut sum = backend.norm(&both.experts_post_norm, &experts)?;
                    self.add_output(&both.dense.down, &hidden, Some(&both.dense_post_norm), &mut sum)?;
                    backend.add(&self.normed(post_norm, sum)?, 1.0, batch);
                }
                self.finish(SiteKind::FeedForwardInput..=SiteKind::SharedHidden)
            }
        }
    }

    pub(super) fn add_own_embedding(&mut self, own: &LayerEmbedding, stream: &mut [B::Activations]) -> Result<()> {
        let (backend, network, length) = (self.backend, self.network, self.chunks.length);
        for (batch, tokens) in stream.iter_mut().zip(self.batches()) {
            let main = backend.embed(&network.embedding, tokens, length)?;
            let projected = backend.linear(&own.projection, &main, (network.width as f32).sqrt().recip())?;
            let mut inputs = backend.embed(&own.embedding, tokens, length)?;
            backend.add(&backend.norm(&own.projection_norm, &projected)?, 1.0, &mut inputs);
            backend.scale(&mut inputs, &[std::f32::consts::FRAC_1_SQRT_2]);
            self.observe(SiteKind::LayerEmbeddingInput, batch);
            let hidden = backend.activate(Activation::Gelu, inputs, Some(backend.linear(&own.gate, batch, 1.0)?));
            self.observe(SiteKind::LayerEmbeddingHidden, &hidden);
            self.add_output(&own.output, &hidden, Some(&own.post_norm), batch)?;
        }
        self.finish(SiteKind::LayerEmbeddingInput..=SiteKind::LayerEmbeddingHidden)
    }

    /// The inputs of the MLP's down matrix, which `tap` sees.
    fn hidden(
        &mut self,
        mlp: &Mlp,
        inputs: &B::Activations,
        tap: Tap,
        shares: Option<&[f32]>,
    ) -> Result<B::Activations> {
        self.monitor.check_interrupted()?;
        let up = self.backend.linear(&mlp.up, inputs, 1.0)?;
        let gate = mlp.gate.as_ref().map(|gate| self.backend.linear(gate, inputs, 1.0)).transpose()?;
        let hidden = self.backend.activate(mlp.activation, up, gate);
        self.observer.observe(tap, &hidden, shares);
        Ok(hidden)
    }

    fn normed_batches(
        &mut self,
        norm: &Norm,
        stream: &[B::Activations],
        site: SiteKind,
    ) -> Result<Vec<B::Activations>> {
        let backend = self.backend;
        stream.iter().map(|batch| backend.norm(norm, batch).inspect(|normed| self.observe(site, normed))).collect()
    }

    fn router_logits(&self, experts: &Experts, batches: &[B::Activations], norm: Option<&Norm>) -> Result<Vec<f32>> {
        let (backend, mut logits) = (self.backend, Vec::new());
        for batch in batches {
            let normed = norm.map(|norm| backend.norm(norm, batch)).transpose()?;
            logits.extend(backend.to_vec(&backend.linear(
                &experts.router.logits,
                normed.as_ref().unwrap_or(batch),
                1.0,
            )?));
        }
        Ok(logits)
    }

    /// All tokens have been observed at the inputs' site, and this finishes it.
    fn add_experts(
        &mut self,
        experts: &Experts,
        (inputs, site): (&[B::Activations], SiteKind),
        logits: &[f32],
        sums: &mut [B::Activations],
    ) -> Result<()> {
        self.observer.finish(self.tap(site))?;
        let (backend, batch_tokens) = (self.backend, self.batch_tokens());
        for (index, route) in route(&experts.router, logits)?.iter().enumerate() {
            let taps = [site, SiteKind::FeedForwardHidden].map(|kind| Tap { expert: Some(index), ..self.tap(kind) });
            let mlp = experts.expert(index);
            for (tokens, shares) in route.tokens.chunks(batch_tokens).zip(route.weights.chunks(batch_tokens)) {
                let inputs = backend.gather(inputs, tokens);
                self.observer.observe(taps[0], &inputs, Some(shares));
                let hidden = self.hidden(&mlp, &inputs, taps[1], Some(shares))?;
                let outputs = backend.linear(&mlp.down, &hidden, self.network.residual_scale)?;
                backend.scatter_add(&outputs, tokens, shares, sums);
            }
            taps.into_iter().try_for_each(|tap| self.observer.finish(tap))?;
        }
        self.monitor.advance(self.chunks.tokens.len() as u64);
        Ok(())
    }
}

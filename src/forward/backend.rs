//! The arithmetic that a forward pass asks for, wherever it runs.

use std::ops::Range;

use super::cache::CacheCodec;
use crate::arch::{Activation, DeltaNet, Embedding, Heads, Linear, Network, Norm, Rope, Scoring};
use crate::error::Result;
use crate::model::Tensor;

/// Tokens come in whole chunks of `chunk_length`, each of which is a sequence of its own from position 0.
pub trait Backend {
    /// A vector for each of some tokens.
    type Activations;

    fn zeros(&self, width: usize, tokens: usize) -> Self::Activations;

    fn embed(&self, embedding: &Embedding, tokens: &[u32], chunk_length: usize) -> Result<Self::Activations>;

    /// Normalises each run of values that is as long as the norm's gain, so it serves for heads too.
    fn norm(&self, norm: &Norm, inputs: &Self::Activations) -> Result<Self::Activations>;

    fn linear(&self, linear: &Linear, inputs: &Self::Activations, scale: f32) -> Result<Self::Activations>;

    /// Adds what [`Backend::linear`] would give to `sums`.
    fn add_linear(
        &self,
        linear: &Linear,
        inputs: &Self::Activations,
        scale: f32,
        sums: &mut Self::Activations,
    ) -> Result<()>;

    fn add(&self, values: &Self::Activations, scale: f32, sums: &mut Self::Activations);

    /// Multiplies each token by a factor. Those repeat if there are too few.
    fn scale(&self, values: &mut Self::Activations, factors: &[f32]);

    /// `part` of each run of `period` values.
    fn select(&self, values: &Self::Activations, period: usize, part: Range<usize>) -> Self::Activations;

    /// Each token's vectors end to end.
    fn concatenate(&self, parts: &[Self::Activations]) -> Self::Activations;

    fn rope(
        &self,
        rope: &Rope,
        head_width: usize,
        heads: &mut [&mut Self::Activations],
        chunk_length: usize,
    ) -> Result<()>;

    /// Replaces keys or values with what a cache would give back.
    fn round_trip(&self, codec: CacheCodec, heads: &mut Self::Activations) -> Result<()>;

    /// Does to queries what is done before they meet keys in such a cache.
    fn round_queries(&self, keys: CacheCodec, queries: &mut Self::Activations) -> Result<()>;

    /// From queries, keys and values, each head's weighted sum of values. Those may be of another width than keys.
    fn attend(
        &self,
        heads: Heads,
        scoring: &Scoring,
        inputs: [&Self::Activations; 3],
        chunk_length: usize,
    ) -> Result<Self::Activations>;

    /// Causal and depthwise. `taps` has a row for each value, the last of which is for the token itself.
    fn convolve(&self, taps: &Tensor, inputs: &Self::Activations, chunk_length: usize) -> Result<Self::Activations>;

    /// From the convolved queries, keys and values, the betas and the alphas, each value head's output.
    fn delta_rule(
        &self,
        net: &DeltaNet,
        inputs: [&Self::Activations; 3],
        chunk_length: usize,
    ) -> Result<Self::Activations>;

    /// `activation(gate) * up`, or with no gate `activation(up)`.
    fn activate(
        &self,
        activation: Activation,
        up: Self::Activations,
        gate: Option<Self::Activations>,
    ) -> Self::Activations;

    /// `tokens` count through `batches`, all but the last of which are of one length.
    fn gather(&self, batches: &[Self::Activations], tokens: &[usize]) -> Self::Activations;

    /// Adds each of `values`, times its weight, to the token that it was gathered from.
    fn scatter_add(
        &self,
        values: &Self::Activations,
        tokens: &[usize],
        weights: &[f32],
        batches: &mut [Self::Activations],
    );

    /// One token after another.
    fn to_vec(&self, values: &Self::Activations) -> Vec<f32>;

    /// From what a forward pass returns.
    fn logits(&self, network: &Network, inputs: &Self::Activations) -> Result<Self::Activations> {
        let logits = self.linear(&network.output, inputs, network.logit_scale)?;
        Ok(if let Some(cap) = network.logit_cap {
            self.activate(Activation::SoftCap(cap), logits, None)
        } else {
            logits
        })
    }
}

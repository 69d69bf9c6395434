//! The arithmetic that a forward pass asks for, wherever it runs.

use super::cache::CacheCodec;
use crate::arch::{Activation, Attention, Embedding, Linear, Norm, Rope};
use crate::error::Result;

/// Tokens come in whole chunks of `chunk_length`, each of which is a sequence of its own from position 0.
pub trait Backend {
    /// A vector for each of some tokens.
    type Activations;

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

    fn rope(
        &self,
        rope: &Rope,
        head_width: usize,
        heads: [&mut Self::Activations; 2],
        chunk_length: usize,
    ) -> Result<()>;

    /// Replaces keys or values with what a cache would give back.
    fn round_trip(&self, codec: CacheCodec, heads: &mut Self::Activations) -> Result<()>;

    /// From queries, keys and values, each head's weighted sum of values.
    fn attend(&self, attention: &Attention, inputs: [Self::Activations; 3], chunk_length: usize) -> Self::Activations;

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
}

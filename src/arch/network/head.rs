//! What a network makes of the last state of its stream.

use super::feed_forward::Activation;
use super::weights::{Linear, Norm};

#[derive(Clone)]
pub enum Head {
    Logits(Box<Logits>),
    Pooling(Pooling),
}

/// For each token, a prediction of the next.
#[derive(Clone)]
pub struct Logits {
    /// The embedding itself, in a tied model.
    pub output: Linear,
    pub scale: f32,
    /// A logit `x` becomes `cap * tanh(x / cap)`.
    pub cap: Option<f32>,
}

/// For a whole text, one vector: an embedding, or a reranker's scores.
#[derive(Clone)]
pub struct Pooling {
    pub pool: Pool,
    /// What the pooled state goes through.
    pub layers: Vec<HeadLayer>,
    pub product: Pooled,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    Mean,
    First,
    Last,
}

#[derive(Clone)]
pub struct HeadLayer {
    pub linear: Linear,
    pub activation: Activation,
    pub norm: Option<Norm>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pooled {
    Embedding,
    /// The first is how well a document fits a query.
    Scores,
    /// Scores that go through a softmax.
    Probabilities,
}

/// The values of `pooling_type`.
pub mod pooling_type {
    pub const MEAN: u32 = 1;
    pub const FIRST: u32 = 2;
    pub const LAST: u32 = 3;
    pub const RANK: u32 = 4;
}

impl Logits {
    pub fn plain(output: Linear) -> Self {
        Self { output, scale: 1.0, cap: None }
    }
}

impl Head {
    /// None for one that pools.
    pub(in crate::arch) fn logits_mut(&mut self) -> Option<&mut Logits> {
        if let Self::Logits(logits) = self { Some(logits) } else { None }
    }
}

impl From<Logits> for Head {
    fn from(logits: Logits) -> Self {
        Self::Logits(Box::new(logits))
    }
}

impl Pooling {
    pub fn is_reranker(&self) -> bool {
        self.product != Pooled::Embedding
    }

    /// With its article.
    pub fn describe(&self) -> &'static str {
        if self.is_reranker() { "a reranker" } else { "an embedder" }
    }
}

impl HeadLayer {
    pub fn plain(linear: Linear) -> Self {
        Self { linear, activation: Activation::Identity, norm: None }
    }
}

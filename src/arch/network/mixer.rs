//! The sublayers that let a token draw on those before it.

use super::{Linear, Norm};
use crate::model::Tensor;

pub enum Mixer {
    Attention(Box<Attention>),
    Latent(Box<LatentAttention>),
    DeltaNet(Box<DeltaNet>),
    ShortConvolution(Box<ShortConvolution>),
}

/// Causal attention, in which groups of query heads share a key head and a value head.
pub struct Attention {
    pub heads: Heads,
    pub query: Linear,
    /// Whether each head's query is followed by as many values, whose sigmoids multiply the head's output.
    pub is_gated: bool,
    /// Over each head, before rope.
    pub query_norm: Option<Norm>,
    pub source: KeySource,
    pub rope: Option<Rope>,
    pub scoring: Scoring,
    pub output: Linear,
}

pub enum KeySource {
    Own(Box<KeysAndValues>),
    /// Those that an earlier layer made.
    Layer(usize),
}

pub struct KeysAndValues {
    pub key: Linear,
    pub value: Linear,
    /// Over each head, before rope.
    pub key_norm: Option<Norm>,
    pub value_norm: Option<Norm>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    /// Of a query or a key.
    pub width: usize,
}

/// How the product of a query and a key becomes a weight.
#[derive(Clone)]
pub struct Scoring {
    pub scale: f32,
    /// A token sees so many, itself included.
    pub window: Option<usize>,
    /// For each head, one more logit in the softmax's sum.
    pub sinks: Option<Tensor>,
    pub temperature: Option<Temperature>,
}

/// A query is multiplied by `1 + growth * ln(1 + floor(position / period))`.
#[derive(Clone, Copy)]
pub struct Temperature {
    pub growth: f32,
    pub period: usize,
}

/// Rotary position embedding.
#[derive(Clone)]
pub struct Rope {
    pub pairing: Pairing,
    /// How many values at the start of a head rotate.
    pub width: usize,
    pub base: f32,
    /// What each frequency is divided by, as in Llama 3.
    pub factors: Option<Tensor>,
    /// What all of them are divided by or, with YaRN, the slow ones.
    pub stretch: f32,
    pub yarn: Option<Yarn>,
    /// What the rotated values are multiplied by.
    pub magnitude: f32,
}

/// Pairs that turn more than `fast_turns` times in the original context keep their frequency, those under `slow_turns`
/// are stretched, and those between are blended (Peng and others).
#[derive(Clone, Copy)]
pub struct Yarn {
    pub original_context: usize,
    pub fast_turns: f32,
    pub slow_turns: f32,
    /// Whether the blend starts and ends on whole pairs.
    pub truncates: bool,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Neighbours,
    /// Those half of the rotated width apart, as in GPT-NeoX and in most Hugging Face checkpoints.
    Halves,
}

/// DeepSeek's multi-head latent attention, as llama.cpp runs it: all heads attend to one latent vector for each token,
/// which is both the value and, with a rotated part after it, the key.
pub struct LatentAttention {
    /// A low-rank step before `query`.
    pub query_latent: Option<(Linear, Norm)>,
    /// For each head, a plain part and then a rotated one.
    pub query: Linear,
    /// The latent vector, and then the rotated part.
    pub key: Linear,
    pub latent_norm: Norm,
    /// A matrix for each head: from its query's plain part to the latent space, and from there to its output.
    pub absorb_query: Linear,
    pub expand_value: Linear,
    pub rope: Rope,
    pub scoring: Scoring,
    pub output: Linear,
}

/// Gated DeltaNet (Yang and others): each value head keeps a matrix, which decays and is corrected at every token.
pub struct DeltaNet {
    pub heads: DeltaHeads,
    /// Queries, keys and values, which pass through `convolution` and SiLU.
    pub projection: Linear,
    /// A row of taps for each of those.
    pub convolution: Tensor,
    pub rates: Rates,
    /// For each value head. Its state is multiplied by `exp(decay * softplus(alpha + decay_bias))`.
    pub decay: Tensor,
    pub decay_bias: Tensor,
    /// The output matrix takes `norm(head) * silu(gate)`.
    pub norm: Norm,
    pub gate: Linear,
    pub output: Linear,
}

#[derive(Clone, Copy)]
pub struct DeltaHeads {
    pub key: usize,
    pub value: usize,
    pub width: usize,
    /// Whether the value heads take the key heads in turn, as against in groups.
    pub are_tiled: bool,
}

/// For each value head, `beta` sets how strongly it is corrected, and `alpha` how fast it decays.
pub enum Rates {
    Apart {
        beta: Linear,
        alpha: Box<Linear>,
    },
    /// For each key head, the betas of its value heads and then their alphas.
    ByKeyHead(Linear),
}

/// LFM2's: the projection gives `b`, `c` and `x`, and the output matrix takes `c * convolution(b * x)`.
pub struct ShortConvolution {
    pub projection: [Linear; 3],
    pub convolution: Tensor,
    pub output: Linear,
}

impl Mixer {
    pub fn output(&self) -> &Linear {
        match self {
            Self::Attention(attention) => &attention.output,
            Self::Latent(latent) => &latent.output,
            Self::DeltaNet(net) => &net.output,
            Self::ShortConvolution(convolution) => &convolution.output,
        }
    }

    /// The heads that it attends with, if it does.
    pub fn heads(&self) -> Option<Heads> {
        match self {
            Self::Attention(attention) => Some(attention.heads),
            Self::Latent(latent) => Some(latent.heads()),
            Self::DeltaNet(_) | Self::ShortConvolution(_) => None,
        }
    }
}

impl From<Attention> for Mixer {
    fn from(attention: Attention) -> Self {
        Self::Attention(attention.into())
    }
}

impl Attention {
    pub fn own(&self) -> Option<&KeysAndValues> {
        if let KeySource::Own(own) = &self.source { Some(own) } else { None }
    }
}

impl LatentAttention {
    pub fn heads(&self) -> Heads {
        Heads { query: self.absorb_query.matrices, key_value: 1, width: self.key.outputs() }
    }
}

impl Scoring {
    pub fn scaled(scale: f32) -> Self {
        Self { scale, window: None, sinks: None, temperature: None }
    }
}

impl Rope {
    /// YaRN's correction to the magnitude, for frequencies that are stretched so much.
    pub fn yarn_magnitude(stretch: f32, weight: f32) -> f32 {
        1.0 + 0.1 * weight * libm::logf(stretch.max(1.0))
    }
}

impl DeltaHeads {
    pub fn key_for(self, value_head: usize) -> usize {
        if self.are_tiled { value_head % self.key } else { value_head / (self.value / self.key) }
    }
}

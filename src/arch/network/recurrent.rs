//! The parts that keep a state of a fixed size in place of attending.

use super::site::{Producer, Role, Site, SiteKind};
use super::sublayer::{CacheShape, Sublayer};
use super::weights::{Linear, Norm};
use crate::model::Tensor;

/// Gated DeltaNet (Yang and others): each value head keeps a matrix, which decays and is corrected at every token.
#[derive(Clone)]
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
#[derive(Clone)]
pub enum Rates {
    Apart {
        beta: Linear,
        alpha: Box<Linear>,
    },
    /// For each key head, the betas of its value heads and then their alphas.
    ByKeyHead(Linear),
}

/// LFM2's: the projection gives `b`, `c` and `x`, and the output matrix takes `c * convolution(b * x)`.
#[derive(Clone)]
pub struct ShortConvolution {
    pub projection: [Linear; 3],
    pub convolution: Tensor,
    pub output: Linear,
}

/// Mamba-2 (Dao and Gu): each head keeps a matrix, which decays at every token and gains the product of its `x` and `b`.
#[derive(Clone)]
pub struct StateSpace {
    pub sizes: StateSizes,
    /// All the heads' `x`, then each group's `b`, then each group's `c`. They pass through the convolution and SiLU.
    pub projection: Linear,
    pub convolution: Tensor,
    pub convolution_bias: Tensor,
    /// With `t = softplus(step + step_bias)`, a head's state becomes `exp(decay * t) * state + t * b x^T`, and its output is
    /// `c^T state + skip * x`.
    pub step: Linear,
    pub step_bias: Tensor,
    pub decay: Tensor,
    pub skip: Tensor,
    /// The output matrix takes `norm(heads * silu(gate))`, with a norm for each group.
    pub gate: Linear,
    pub norms: Vec<Norm>,
    pub output: Linear,
}

#[derive(Clone, Copy)]
pub struct StateSizes {
    pub heads: usize,
    /// Of a head's `x`, and of a `b` or a `c`.
    pub width: usize,
    pub state: usize,
    /// Runs of heads share a `b` and a `c`.
    pub groups: usize,
}

impl Sublayer for StateSpace {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let matrices = [(Role::Value, &self.projection), (Role::Gate, &self.gate), (Role::Other, &self.step)];
        vec![
            Site::after_norm(SiteKind::AttentionInput, pre_norm).feeding(matrices),
            Site::new(SiteKind::AttentionOutput, None).feeding([(Role::RecurrentOutput, &self.output)]),
        ]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }

    fn cache(&self) -> CacheShape<'_> {
        let StateSizes { heads, width, state, .. } = self.sizes;
        CacheShape::Recurrent { taps: &self.convolution, state: heads * width * state }
    }
}

impl DeltaHeads {
    pub fn key_for(self, value_head: usize) -> usize {
        if self.are_tiled { value_head % self.key } else { value_head / (self.value / self.key) }
    }
}

impl Sublayer for DeltaNet {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let input = Site::after_norm(SiteKind::AttentionInput, pre_norm)
            .feeding([Role::Query, Role::Key, Role::Value].map(|role| (role, &self.projection)))
            .feeding([(Role::Gate, &self.gate)]);
        let input = match &self.rates {
            Rates::Apart { beta, alpha } => input.feeding([(Role::Other, beta), (Role::Other, alpha)]),
            Rates::ByKeyHead(both) => input.feeding([(Role::Other, both)]),
        };
        let heads = Site::after_norm(SiteKind::AttentionOutput, Some(&self.norm));
        vec![input, heads.feeding([(Role::RecurrentOutput, &self.output)])]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }

    fn cache(&self) -> CacheShape<'_> {
        CacheShape::Recurrent { taps: &self.convolution, state: self.heads.value * self.heads.width.pow(2) }
    }
}

impl Sublayer for ShortConvolution {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let [b, c, x] = &self.projection;
        let gated = Producer::Rows { linear: c, heads: None };
        vec![
            Site::after_norm(SiteKind::AttentionInput, pre_norm).feeding([
                (Role::Gate, b),
                (Role::Gate, c),
                (Role::Up, x),
            ]),
            Site::new(SiteKind::AttentionOutput, Some(gated)).feeding([(Role::RecurrentOutput, &self.output)]),
        ]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }

    fn cache(&self) -> CacheShape<'_> {
        CacheShape::Recurrent { taps: &self.convolution, state: 0 }
    }
}

//! Attention, plain and latent.

use std::ops::Range;

use super::site::{Producer, Role, Site, SiteKind};
use super::sublayer::{CacheShape, Sublayer};
use super::weights::{Heads, Linear, Norm};
use crate::model::Tensor;

/// Attention in which groups of query heads share a key head and a value head.
#[derive(Clone)]
pub struct Attention {
    pub heads: Heads,
    pub query: Linear,
    /// Whether each head's query is followed by as many values, whose sigmoids multiply the head's output.
    pub is_gated: bool,
    /// It has a row for each head, whose sigmoid multiplies all of that head's output.
    pub head_gate: Option<Linear>,
    /// Before rope, over as many values at a time as it has gains: a head, or all of them.
    pub query_norm: Option<Norm>,
    pub source: KeySource,
    pub rope: Option<Rope>,
    pub scoring: Scoring,
    pub output: Linear,
}

#[derive(Clone)]
pub enum KeySource {
    Own(Box<KeysAndValues>),
    /// Those that an earlier layer made.
    Layer(usize),
}

#[derive(Clone)]
pub struct KeysAndValues {
    pub key: Linear,
    pub value: Linear,
    /// As the queries' norm.
    pub key_norm: Option<Norm>,
    pub value_norm: Option<Norm>,
}

/// How the product of a query and a key becomes a weight.
#[derive(Clone)]
pub struct Scoring {
    pub scale: f32,
    /// A token sees so many up to itself, itself included; and so many after it, which in causal attention is none.
    pub window: Option<usize>,
    pub ahead: usize,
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
#[derive(Clone)]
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
    pub indexer: Option<Box<Indexer>>,
}

/// DeepSeek's sparse attention, which picks the keys that a token attends to. Up to `top_k` tokens it picks them all, so qtool
/// runs no more than that, and never runs the indexer. Its matrices still take the sites' inputs.
#[derive(Clone)]
pub struct Indexer {
    pub top_k: usize,
    /// From the queries' latent vector.
    pub query: Linear,
    pub key: Linear,
    pub head_weights: Linear,
}

impl Attention {
    pub fn own(&self) -> Option<&KeysAndValues> {
        if let KeySource::Own(own) = &self.source { Some(own) } else { None }
    }
}

impl Sublayer for Attention {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let mut input = Site::after_norm(SiteKind::AttentionInput, pre_norm).feeding([(Role::Query, &self.query)]);
        input = input.feeding(self.head_gate.iter().map(|gate| (Role::Other, gate)));
        let mut values = None;
        if let Some(own) = self.own() {
            input = input.feeding([(Role::Key, &own.key), (Role::Value, &own.value)]);
            if own.value_norm.is_none() {
                values = Some(Producer::Rows { linear: &own.value, heads: Some(self.heads) });
            }
        }
        vec![input, Site::new(SiteKind::AttentionOutput, values).feeding([(Role::AttentionOutput, &self.output)])]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }

    fn heads(&self) -> Option<Heads> {
        Some(self.heads)
    }

    fn cache(&self) -> CacheShape<'_> {
        match self.source {
            KeySource::Own(_) => CacheShape::KeysAndValues {
                width: self.heads.key_value * self.heads.width,
                window: self.scoring.window,
            },
            KeySource::Layer(_) => CacheShape::Nothing,
        }
    }
}

impl LatentAttention {
    pub fn latent_heads(&self) -> Heads {
        Heads { query: self.absorb_query.matrices, key_value: 1, width: self.key.outputs() }
    }
}

impl Sublayer for LatentAttention {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let indexing = self.indexer.iter().flat_map(|it| [(Role::Key, &it.key), (Role::Other, &it.head_weights)]);
        let index_query = self.indexer.iter().map(|it| (Role::Query, &it.query));
        let input = Site::after_norm(SiteKind::AttentionInput, pre_norm);
        let mut sites = match &self.query_latent {
            Some((down, norm)) => vec![
                input.feeding([(Role::Query, down), (Role::Value, &self.key)]).feeding(indexing),
                Site::after_norm(SiteKind::LatentQuery, Some(norm))
                    .feeding([(Role::Query, &self.query)])
                    .feeding(index_query),
            ],
            None => vec![input.feeding([(Role::Query, &self.query), (Role::Value, &self.key)])],
        };
        let values = Producer::Rows { linear: &self.expand_value, heads: None };
        sites.extend([
            Site::new(SiteKind::HeadQuery, None).feeding_stacks([(Role::Key, &self.absorb_query)]),
            Site::new(SiteKind::HeadLatent, None).feeding_stacks([(Role::Value, &self.expand_value)]),
            Site::new(SiteKind::AttentionOutput, Some(values)).feeding([(Role::AttentionOutput, &self.output)]),
        ]);
        sites
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }

    fn heads(&self) -> Option<Heads> {
        Some(self.latent_heads())
    }

    fn cache(&self) -> CacheShape<'_> {
        CacheShape::Keys { width: self.key.outputs() }
    }
}

impl Scoring {
    pub fn scaled(scale: f32) -> Self {
        Self { scale, window: None, ahead: 0, sinks: None, temperature: None }
    }

    /// A token sees as far after it as before. A window then has half its length on each side.
    pub fn both_ways(self) -> Self {
        let reach = self.window.map(|window| window / 2);
        Self { window: reach.map(|reach| reach + 1), ahead: reach.unwrap_or(usize::MAX), ..self }
    }

    /// The positions that the token at `position` sees, of a sequence of so many.
    pub fn seen(&self, position: usize, length: usize) -> Range<usize> {
        let first = self.window.map_or(0, |window| (position + 1).saturating_sub(window));
        first..(position + 1).saturating_add(self.ahead).min(length)
    }
}

impl Rope {
    /// YaRN's correction to the magnitude, for frequencies that are stretched so much.
    pub fn yarn_magnitude(stretch: f32, weight: f32) -> f32 {
        1.0 + 0.1 * weight * libm::logf(stretch.max(1.0))
    }
}

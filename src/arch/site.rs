//! A site is an activation that matrices multiply. Statistics belong to a site, since its consumers share them.

use super::network::{FeedForward, Linear, Network};
use crate::model::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId {
    /// For the output, the number of layers.
    pub layer: usize,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SiteKind {
    /// What queries, keys and values are made from.
    AttentionInput,
    /// The heads' weighted sums of values.
    AttentionOutput,
    /// What a router sees too.
    FeedForwardInput,
    FeedForwardHidden,
    /// What the logits are made from.
    Output,
}

pub struct Site<'a> {
    /// The matrices that every token's activation meets. A fused one is listed once.
    pub consumers: Vec<&'a Tensor>,
    /// Stacks of experts, of which each meets only the tokens that are routed to it.
    pub expert_consumers: Vec<&'a Tensor>,
}

impl Network {
    pub fn site<'a>(&'a self, id: SiteId) -> Site<'a> {
        let tensors = |linears: &mut dyn Iterator<Item = &'a Linear>| {
            let mut tensors: Vec<_> = linears.map(|linear| &linear.weight).collect();
            tensors.dedup_by_key(|tensor| &tensor.name);
            tensors
        };
        let dense = |consumers| Site { consumers, expert_consumers: Vec::new() };
        let Some(layer) = self.layers.get(id.layer) else { return dense(vec![&self.output.weight]) };
        let (attention, mlp) = (&layer.attention, layer.feed_forward.mlp());
        let up_and_gate = tensors(&mut [&mlp.up].into_iter().chain(&mlp.gate));
        match (id.kind, &layer.feed_forward) {
            (SiteKind::AttentionInput, _) => {
                dense(tensors(&mut [&attention.query, &attention.key, &attention.value].into_iter()))
            }
            (SiteKind::AttentionOutput, _) => dense(vec![&attention.output.weight]),
            (SiteKind::FeedForwardInput, FeedForward::Dense(_)) => dense(up_and_gate),
            (SiteKind::FeedForwardInput, FeedForward::Experts(experts)) => {
                Site { consumers: vec![&experts.router.weight], expert_consumers: up_and_gate }
            }
            (SiteKind::FeedForwardHidden, FeedForward::Dense(_)) => dense(vec![&mlp.down.weight]),
            (SiteKind::FeedForwardHidden, FeedForward::Experts(_)) => {
                Site { consumers: Vec::new(), expert_consumers: vec![&mlp.down.weight] }
            }
            (SiteKind::Output, _) => dense(vec![&self.output.weight]),
        }
    }
}

impl<'a> Site<'a> {
    /// The tensors that an expert's statistics are for or, with none, those of all tokens.
    pub fn consumers_for(&self, expert: Option<usize>) -> &[&'a Tensor] {
        if expert.is_some() { &self.expert_consumers } else { &self.consumers }
    }
}

//! A site is an activation, with what produces it and the matrices that consume it. Statistics belong to a site, since its
//! consumers share them.

use serde::{Deserialize, Serialize};

use super::network::{FeedForward, Heads, Linear, Network, Norm};
use crate::model::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId {
    /// For the output, the number of layers.
    pub layer: usize,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// None where no scale can be taken out of the activation without changing what the model computes.
    pub producer: Option<Producer<'a>>,
    /// The matrices that every token's activation meets. A fused one is listed once.
    pub consumers: Vec<&'a Tensor>,
    /// Stacks of experts, of which each meets only the tokens that are routed to it.
    pub expert_consumers: Vec<&'a Tensor>,
}

/// What an activation is linear in, output by output.
pub enum Producer<'a> {
    /// Its gain and bias.
    Norm(&'a Norm),
    /// Its rows and their biases. For attention's values, groups of `heads` take the same rows.
    Rows { linear: &'a Linear, heads: Option<Heads> },
}

impl SiteKind {
    /// In the order of the forward pass.
    pub const ALL: [Self; 5] =
        [Self::AttentionInput, Self::AttentionOutput, Self::FeedForwardInput, Self::FeedForwardHidden, Self::Output];

    /// Models and plans have these in them.
    pub fn name(self) -> &'static str {
        match self {
            Self::AttentionInput => "attention_input",
            Self::AttentionOutput => "attention_output",
            Self::FeedForwardInput => "feed_forward_input",
            Self::FeedForwardHidden => "feed_forward_hidden",
            Self::Output => "output",
        }
    }
}

impl Network {
    /// In the order of the forward pass.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> + use<> {
        let [in_layers @ .., _] = SiteKind::ALL;
        (0..self.layers.len())
            .flat_map(move |layer| in_layers.map(|kind| SiteId { layer, kind }))
            .chain([self.output_site()])
    }

    pub fn output_site(&self) -> SiteId {
        SiteId { layer: self.layers.len(), kind: SiteKind::Output }
    }

    pub fn site<'a>(&'a self, id: SiteId) -> Site<'a> {
        let site = |producer, consumers: &mut dyn Iterator<Item = &'a Linear>| {
            let mut consumers: Vec<_> = consumers.map(|linear| &linear.weight).collect();
            consumers.dedup_by_key(|tensor| &tensor.name);
            Site { producer, consumers, expert_consumers: Vec::new() }
        };
        // The output matrix is often the embedding too, which a scale would change.
        let Some(layer) = self.layers.get(id.layer) else { return site(None, &mut [&self.output].into_iter()) };
        let (attention, mlp) = (&layer.attention, layer.feed_forward.mlp());
        let mut site = match id.kind {
            SiteKind::AttentionInput => {
                let consumers = [&attention.query, &attention.key, &attention.value];
                return site(Some(Producer::Norm(&layer.attention_norm)), &mut consumers.into_iter());
            }
            SiteKind::AttentionOutput => {
                let values = Producer::Rows { linear: &attention.value, heads: Some(attention.heads) };
                return site(Some(values), &mut [&attention.output].into_iter());
            }
            SiteKind::FeedForwardInput => {
                site(Some(Producer::Norm(&layer.feed_forward_norm)), &mut [&mlp.up].into_iter().chain(&mlp.gate))
            }
            SiteKind::FeedForwardHidden => {
                // With no gate, the activation function comes after the up matrix.
                site(
                    mlp.gate.as_ref().map(|_| Producer::Rows { linear: &mlp.up, heads: None }),
                    &mut [&mlp.down].into_iter(),
                )
            }
            SiteKind::Output => unreachable!("it is in no layer"),
        };
        if let FeedForward::Experts(experts) = &layer.feed_forward {
            site.expert_consumers = std::mem::take(&mut site.consumers);
            site.consumers.extend((id.kind == SiteKind::FeedForwardInput).then_some(&experts.router.weight));
        }
        site
    }
}

impl<'a> Producer<'a> {
    pub fn outputs(&self) -> usize {
        match self {
            Self::Norm(norm) => norm.gain.weights() as usize,
            Self::Rows { linear, .. } => linear.outputs(),
        }
    }

    /// Which of its outputs one of the site's columns takes.
    pub fn output_for(&self, column: usize) -> usize {
        match self {
            Self::Rows { heads: Some(Heads { query, key_value, width }), .. } => {
                column / width / (query / key_value) * width + column % width
            }
            _ => column,
        }
    }

    pub fn matrix(&self) -> Option<&'a Tensor> {
        if let Self::Rows { linear, .. } = self { Some(&linear.weight) } else { None }
    }
}

impl<'a> Site<'a> {
    pub fn all_consumers(&self) -> impl Iterator<Item = &'a Tensor> {
        self.consumers.iter().chain(&self.expert_consumers).copied()
    }

    /// The activation's width; where each expert has one of its own, that of them all.
    pub fn columns(&self) -> usize {
        let first = self.all_consumers().next().expect("a site has a consumer");
        (first.row_length() * first.experts()) as usize
    }

    /// The tensors that an expert's statistics are for or, with none, those of all tokens.
    pub fn consumers_for(&self, expert: Option<usize>) -> &[&'a Tensor] {
        if expert.is_some() { &self.expert_consumers } else { &self.consumers }
    }
}

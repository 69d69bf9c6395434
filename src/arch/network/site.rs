//! A site is an activation, with what produces it and the matrices that consume it. Statistics belong to a site, since its
//! consumers share them.

use serde::{Deserialize, Serialize};

use super::weights::{Heads, Linear, Norm};
use crate::model::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId {
    /// For the output, the number of layers.
    pub layer: usize,
    pub kind: SiteKind,
}

/// A layer has at most one site of each kind. Plans and equalized models store these names, so add kinds and rename none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SiteKind {
    /// What queries, keys and values are made from, or whatever a layer has in place of attention.
    AttentionInput,
    /// In latent attention: the low-rank query; each head's plain query; each head's weighted sum of latent vectors.
    LatentQuery,
    HeadQuery,
    HeadLatent,
    /// The heads' weighted sums of values.
    AttentionOutput,
    /// What a router and its experts see too, unless they have norms of their own.
    FeedForwardInput,
    /// The hidden units of an MLP that runs beside experts.
    SharedHidden,
    /// The input of experts that have a norm of their own.
    ExpertInput,
    FeedForwardHidden,
    /// The inputs of the two matrices that bring in a layer's own embedding.
    LayerEmbeddingInput,
    LayerEmbeddingHidden,
    /// What the logits are made from.
    Output,
}

/// What a matrix is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Output,
    Embedding,
    Value,
    Key,
    Query,
    AttentionOutput,
    /// The last matrix of a delta net, a convolution or a state space.
    RecurrentOutput,
    Up,
    Gate,
    Down,
    Other,
}

pub struct Site<'a> {
    pub kind: SiteKind,
    /// None where no scale can be taken out of the activation without changing what the model computes.
    pub producer: Option<Producer<'a>>,
    /// The matrices that every token's activation meets. A fused one is listed once.
    pub consumers: Vec<&'a Tensor>,
    /// Stacks, of which each matrix has inputs of its own: an expert's tokens, or a head's part of every token.
    pub expert_consumers: Vec<&'a Tensor>,
    /// Of both. A fused matrix is listed for each of its roles.
    pub roles: Vec<(Role, &'a Tensor)>,
}

/// What an activation is linear in, output by output.
pub enum Producer<'a> {
    /// Its gain and bias, which repeat for each head if it is over heads.
    Norm(&'a Norm),
    /// Its rows and their biases. For attention's values, groups of `heads` take the same rows.
    Rows { linear: &'a Linear, heads: Option<Heads> },
}

impl SiteKind {
    /// With the names that models and plans have in them.
    pub const ALL: [(Self, &str); 12] = [
        (Self::AttentionInput, "attention_input"),
        (Self::LatentQuery, "latent_query"),
        (Self::HeadQuery, "head_query"),
        (Self::HeadLatent, "head_latent"),
        (Self::AttentionOutput, "attention_output"),
        (Self::FeedForwardInput, "feed_forward_input"),
        (Self::SharedHidden, "shared_hidden"),
        (Self::ExpertInput, "expert_input"),
        (Self::FeedForwardHidden, "feed_forward_hidden"),
        (Self::LayerEmbeddingInput, "layer_embedding_input"),
        (Self::LayerEmbeddingHidden, "layer_embedding_hidden"),
        (Self::Output, "output"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether the experts at such a site all take their tokens from one activation.
    pub fn is_shared_by_experts(self) -> bool {
        matches!(self, Self::FeedForwardInput | Self::ExpertInput)
    }
}

impl<'a> Producer<'a> {
    pub fn outputs(&self) -> usize {
        match self {
            Self::Norm(norm) => norm.gain.weights() as usize,
            Self::Rows { linear, .. } => linear.outputs() * linear.matrices,
        }
    }

    /// Which of its outputs one of the site's columns takes.
    pub fn output_for(&self, column: usize) -> usize {
        match self {
            Self::Rows { heads: Some(Heads { query, key_value, width }), .. } => {
                column / width / (query / key_value) * width + column % width
            }
            _ => column % self.outputs(),
        }
    }

    pub fn matrix(&self) -> Option<&'a Tensor> {
        if let Self::Rows { linear, .. } = self { Some(&linear.weight) } else { None }
    }
}

impl<'a> Site<'a> {
    pub(super) fn new(kind: SiteKind, producer: Option<Producer<'a>>) -> Self {
        Self { kind, producer, consumers: Vec::new(), expert_consumers: Vec::new(), roles: Vec::new() }
    }

    pub(super) fn after_norm(kind: SiteKind, norm: Option<&'a Norm>) -> Self {
        Self::new(kind, norm.map(Producer::Norm))
    }

    pub(super) fn feeding(mut self, matrices: impl IntoIterator<Item = (Role, &'a Linear)>) -> Self {
        add_consumers(&mut self.consumers, &mut self.roles, matrices);
        self
    }

    pub(super) fn feeding_stacks(mut self, stacks: impl IntoIterator<Item = (Role, &'a Linear)>) -> Self {
        add_consumers(&mut self.expert_consumers, &mut self.roles, stacks);
        self
    }

    pub fn all_consumers(&self) -> impl Iterator<Item = &'a Tensor> + use<'a, '_> {
        self.consumers.iter().chain(&self.expert_consumers).copied()
    }

    /// The number of inputs that each of its matrices takes.
    pub fn width(&self) -> usize {
        self.all_consumers().next().map_or(0, |first| first.row_length() as usize)
    }

    /// The number of matrices in each of its stacks.
    pub fn experts(&self) -> usize {
        self.expert_consumers.first().map_or(0, |stack| stack.experts() as usize)
    }

    /// The activation's width; where each expert has one of its own, that of them all.
    pub fn columns(&self) -> usize {
        self.width() * if self.kind.is_shared_by_experts() { 1 } else { self.experts().max(1) }
    }

    /// The tensors that an expert's statistics are for or, with none, those of all tokens.
    pub fn consumers_for(&self, expert: Option<usize>) -> &[&'a Tensor] {
        if expert.is_some() { &self.expert_consumers } else { &self.consumers }
    }
}

fn add_consumers<'a>(
    consumers: &mut Vec<&'a Tensor>,
    roles: &mut Vec<(Role, &'a Tensor)>,
    matrices: impl IntoIterator<Item = (Role, &'a Linear)>,
) {
    for (role, linear) in matrices {
        roles.push((role, &linear.weight));
        if consumers.iter().all(|known| known.name != linear.weight.name) {
            consumers.push(&linear.weight);
        }
    }
}

//! A decoder-only transformer as typed parts, each holding its tensors. The shapes have been checked.

use std::ops::Range;

use crate::model::Tensor;

pub struct Network {
    pub width: usize,
    pub vocabulary: usize,
    /// The most tokens that it was trained to see at once.
    pub context: usize,
    pub embedding: Embedding,
    pub layers: Vec<Layer>,
    /// What each sublayer's output is multiplied by before it is added to the residual stream.
    pub residual_scale: f32,
    pub output_norm: Norm,
    /// The embedding itself, in a tied model.
    pub output: Linear,
    pub logit_scale: f32,
    /// A setting of the model that changes what it computes, and that these parts leave out. Such a network can be
    /// imported and checked, but not run.
    pub omitted_setting: Option<String>,
}

pub struct Embedding {
    pub tokens: Tensor,
    pub scale: f32,
    /// A row to add for each position.
    pub positions: Option<Tensor>,
}

/// Two sublayers, each of which normalises the residual stream and adds its output to it.
pub struct Layer {
    pub attention_norm: Norm,
    pub attention: Attention,
    pub feed_forward_norm: Norm,
    pub feed_forward: FeedForward,
}

pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
    pub gain: Tensor,
    pub bias: Option<Tensor>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormKind {
    Rms,
    /// Subtracts the mean too.
    Layer,
}

/// Some rows of a matrix: all of them, one part of a fused matrix, or one expert of a stack.
#[derive(Clone)]
pub struct Linear {
    pub weight: Tensor,
    /// A value for each row of the whole tensor.
    pub bias: Option<Tensor>,
    pub rows: Range<usize>,
}

/// Causal attention, in which groups of query heads share a key head and a value head.
pub struct Attention {
    pub heads: Heads,
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    /// Over each head, before rope.
    pub query_norm: Option<Norm>,
    pub key_norm: Option<Norm>,
    pub rope: Option<Rope>,
    pub score_scale: f32,
    pub output: Linear,
}

#[derive(Clone, Copy)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub width: usize,
}

/// Rotary position embedding, over the whole of each head.
#[derive(Clone)]
pub struct Rope {
    pub pairing: Pairing,
    pub base: f32,
    /// What each frequency is divided by, as in Llama 3.
    pub factors: Option<Tensor>,
    /// What all of them are divided by.
    pub linear_scale: f32,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Neighbours,
    /// Those half a head apart, as in GPT-NeoX and in every Hugging Face checkpoint.
    Halves,
}

pub enum FeedForward {
    Dense(Box<Mlp>),
    Experts(Box<Experts>),
}

/// `down(activation(gate) * up)`, or with no gate `down(activation(up))`.
#[derive(Clone)]
pub struct Mlp {
    pub up: Linear,
    pub gate: Option<Linear>,
    pub activation: Activation,
    pub down: Linear,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    /// The tanh form.
    Gelu,
}

/// Each token goes through the `used` experts that the router scores highest, weighted by a softmax over those scores.
pub struct Experts {
    pub router: Linear,
    pub count: usize,
    pub used: usize,
    /// Each matrix has the rows of every expert in turn.
    pub stacked: Mlp,
}

impl Network {
    pub fn is_tied(&self) -> bool {
        self.output.weight.name == self.embedding.tokens.name
    }
}

impl Linear {
    pub fn inputs(&self) -> usize {
        self.weight.row_length() as usize
    }

    pub fn outputs(&self) -> usize {
        self.rows.len()
    }

    /// `rows` count from its own first.
    pub(super) fn part(&self, rows: Range<usize>) -> Self {
        Self { rows: self.rows.start + rows.start..self.rows.start + rows.end, ..self.clone() }
    }
}

impl Experts {
    pub fn expert(&self, index: usize) -> Mlp {
        let own = |stack: &Linear| {
            let rows = stack.outputs() / self.count;
            stack.part(index * rows..(index + 1) * rows)
        };
        let Mlp { up, gate, activation, down } = &self.stacked;
        Mlp { up: own(up), gate: gate.as_ref().map(own), activation: *activation, down: own(down) }
    }
}

impl FeedForward {
    /// For experts, all of them stacked.
    pub fn mlp(&self) -> &Mlp {
        match self {
            Self::Dense(mlp) => mlp,
            Self::Experts(experts) => &experts.stacked,
        }
    }
}

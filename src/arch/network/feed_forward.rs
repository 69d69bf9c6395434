//! The sublayers that work on each token by itself.

use super::{Linear, Norm};
use crate::model::Tensor;

pub enum FeedForward {
    Dense(Box<Mlp>),
    Experts(Box<Experts>),
    /// Gemma 4's: the sum of the two, each with norms of its own.
    Both(Box<DenseAndExperts>),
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
    Identity,
    Sigmoid,
    Silu,
    /// The tanh form.
    Gelu,
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
    /// gpt-oss's. With `g = min(gate, 7)`, the hidden unit is `g * sigmoid(1.702 g) * (clamp(up, -7, 7) + 1)`.
    ClampedSwiglu,
}

pub struct Experts {
    pub router: Router,
    pub stacked: Mlp,
    /// One that every token goes through.
    pub shared: Option<Mlp>,
    /// One row, whose sigmoid multiplies the shared expert's output.
    pub shared_gate: Option<Linear>,
}

/// Each token goes through the `used` experts that score highest, and their scores are their weights.
pub struct Router {
    pub logits: Linear,
    pub used: usize,
    pub score: Score,
    /// Added to the scores for choosing, and not for weighing.
    pub bias: Option<Tensor>,
    pub groups: Option<Groups>,
    /// Whether the weights are divided by their sum, before `scale` multiplies them.
    pub renormalises: bool,
    pub scale: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Score {
    Softmax,
    Sigmoid,
}

/// Experts are chosen only from the `used` groups whose best two score highest.
#[derive(Clone, Copy)]
pub struct Groups {
    pub count: usize,
    pub used: usize,
}

pub struct DenseAndExperts {
    pub dense: Mlp,
    pub dense_post_norm: Norm,
    /// These two take the residual stream, as the layer's own norm does for the dense part.
    pub router_norm: Norm,
    pub experts_norm: Norm,
    pub experts: Experts,
    pub experts_post_norm: Norm,
}

impl FeedForward {
    /// What every token goes through.
    pub fn dense(&self) -> Option<&Mlp> {
        match self {
            Self::Dense(mlp) => Some(mlp),
            Self::Experts(experts) => experts.shared.as_ref(),
            Self::Both(both) => Some(&both.dense),
        }
    }

    pub fn experts(&self) -> Option<&Experts> {
        match self {
            Self::Dense(_) => None,
            Self::Experts(experts) => Some(experts),
            Self::Both(both) => Some(&both.experts),
        }
    }
}

impl From<Mlp> for FeedForward {
    fn from(mlp: Mlp) -> Self {
        Self::Dense(mlp.into())
    }
}

impl From<Experts> for FeedForward {
    fn from(experts: Experts) -> Self {
        Self::Experts(experts.into())
    }
}

impl Mlp {
    pub fn inputs(&self) -> impl Iterator<Item = &Linear> {
        [&self.up].into_iter().chain(&self.gate)
    }

    /// With no gate, the activation function comes after the up matrix.
    pub fn is_linear_in_up(&self) -> bool {
        self.gate.is_some() && self.activation != Activation::ClampedSwiglu
    }
}

impl Experts {
    pub fn expert(&self, index: usize) -> Mlp {
        let Mlp { up, gate, activation, down } = &self.stacked;
        let gate = gate.as_ref().map(|gate| gate.matrix(index));
        Mlp { up: up.matrix(index), gate, activation: *activation, down: down.matrix(index) }
    }
}

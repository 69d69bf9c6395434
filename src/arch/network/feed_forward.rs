//! The parts that work on each token by itself.

use super::site::{Producer, Role, Site, SiteKind};
use super::sublayer::Sublayer;
use super::weights::{Embedding, Linear, Norm};
use crate::model::Tensor;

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
    /// `max(x, 0)^2`.
    SquaredRelu,
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
    /// gpt-oss's. With `g = min(gate, 7)`, the hidden unit is `g * sigmoid(1.702 g) * (clamp(up, -7, 7) + 1)`.
    ClampedSwiglu,
}

#[derive(Clone)]
pub struct Experts {
    pub router: Router,
    pub stacked: Mlp,
    /// One that every token goes through.
    pub shared: Option<Mlp>,
    /// One row, whose sigmoid multiplies the shared expert's output.
    pub shared_gate: Option<Linear>,
}

/// Each token goes through the `used` experts that score highest, and their scores are their weights.
#[derive(Clone)]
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

/// Gemma 4's: the sum of the two, each with norms of its own. Its block has no pre-norm, since these three take the stream.
#[derive(Clone)]
pub struct DenseAndExperts {
    pub dense_norm: Norm,
    pub router_norm: Norm,
    pub experts_norm: Norm,
    pub dense: Mlp,
    pub dense_post_norm: Norm,
    pub experts: Experts,
    pub experts_post_norm: Norm,
}

/// Gemma 4's third part of a layer: `output(gelu(gate(stream)) * input)`, where the input is the layer's own embedding of the
/// token, plus a projection of the main one.
#[derive(Clone)]
pub struct LayerEmbedding {
    pub embedding: Embedding,
    pub main_embedding: Embedding,
    pub projection: Linear,
    pub projection_norm: Norm,
    pub gate: Linear,
    pub output: Linear,
}

impl Mlp {
    fn inputs(&self) -> impl Iterator<Item = (Role, &Linear)> {
        [(Role::Up, &self.up)].into_iter().chain(self.gate.iter().map(|gate| (Role::Gate, gate)))
    }

    /// With no gate, the activation function comes after the up matrix, and the hidden units are not linear in that.
    fn hidden_producer(&self) -> Option<Producer<'_>> {
        let is_linear_in_up = self.gate.is_some() && self.activation != Activation::ClampedSwiglu;
        is_linear_in_up.then_some(Producer::Rows { linear: &self.up, heads: None })
    }

    fn hidden_site(&self, kind: SiteKind) -> Site<'_> {
        Site::new(kind, self.hidden_producer()).feeding([(Role::Down, &self.down)])
    }
}

impl Sublayer for Mlp {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let input = Site::after_norm(SiteKind::FeedForwardInput, pre_norm).feeding(self.inputs());
        vec![input, self.hidden_site(SiteKind::FeedForwardHidden)]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.down)
    }
}

impl Experts {
    pub fn expert(&self, index: usize) -> Mlp {
        let Mlp { up, gate, activation, down } = &self.stacked;
        let gate = gate.as_ref().map(|gate| gate.matrix(index));
        Mlp { up: up.matrix(index), gate, activation: *activation, down: down.matrix(index) }
    }

    fn hidden_site(&self) -> Site<'_> {
        let site = Site::new(SiteKind::FeedForwardHidden, self.stacked.hidden_producer());
        site.feeding_stacks([(Role::Down, &self.stacked.down)])
    }
}

impl Sublayer for Experts {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        let input = Site::after_norm(SiteKind::FeedForwardInput, pre_norm)
            .feeding([(Role::Gate, &self.router.logits)])
            .feeding(self.shared.iter().flat_map(Mlp::inputs))
            .feeding(self.shared_gate.iter().map(|gate| (Role::Gate, gate)))
            .feeding_stacks(self.stacked.inputs());
        match &self.shared {
            Some(shared) => vec![input, shared.hidden_site(SiteKind::SharedHidden), self.hidden_site()],
            None => vec![input, self.hidden_site()],
        }
    }

    fn output(&self) -> Option<&Linear> {
        self.shared.as_ref().map(|shared| &shared.down)
    }
}

impl Sublayer for DenseAndExperts {
    fn sites<'a>(&'a self, _: Option<&'a Norm>) -> Vec<Site<'a>> {
        let expert_input = Site::after_norm(SiteKind::ExpertInput, Some(&self.experts_norm));
        vec![
            Site::after_norm(SiteKind::FeedForwardInput, Some(&self.dense_norm)).feeding(self.dense.inputs()),
            self.dense.hidden_site(SiteKind::SharedHidden),
            expert_input.feeding_stacks(self.experts.stacked.inputs()),
            self.experts.hidden_site(),
        ]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.dense.down)
    }
}

impl Sublayer for LayerEmbedding {
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>> {
        vec![
            Site::after_norm(SiteKind::LayerEmbeddingInput, pre_norm).feeding([(Role::Other, &self.gate)]),
            Site::new(SiteKind::LayerEmbeddingHidden, None).feeding([(Role::Other, &self.output)]),
        ]
    }

    fn output(&self) -> Option<&Linear> {
        Some(&self.output)
    }
}

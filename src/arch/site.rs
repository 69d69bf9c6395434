//! A site is an activation, with what produces it and the matrices that consume it. Statistics belong to a site, since its
//! consumers share them.

use serde::{Deserialize, Serialize};

use super::network::{FeedForward, Heads, Layer, Linear, Mixer, Mlp, Network, Norm, Rates};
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

#[derive(Default)]
pub struct Site<'a> {
    /// None where no scale can be taken out of the activation without changing what the model computes.
    pub producer: Option<Producer<'a>>,
    /// The matrices that every token's activation meets. A fused one is listed once.
    pub consumers: Vec<&'a Tensor>,
    /// Stacks, of which each matrix has inputs of its own: an expert's tokens, or a head's part of every token.
    pub expert_consumers: Vec<&'a Tensor>,
    /// Whether those are all taken from one activation, as against each having columns of its own.
    is_shared: bool,
}

/// What an activation is linear in, output by output.
pub enum Producer<'a> {
    /// Its gain and bias, which repeat for each head if it is over heads.
    Norm(&'a Norm),
    /// Its rows and their biases. For attention's values, groups of `heads` take the same rows.
    Rows { linear: &'a Linear, heads: Option<Heads> },
}

impl SiteKind {
    /// In the order of the forward pass, with the names that models and plans have in them.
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

impl Network {
    /// In the order of the forward pass.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        (0..self.layers.len()).flat_map(|layer| self.sites_in(layer)).chain([self.output_site()])
    }

    pub fn sites_in(&self, layer: usize) -> impl Iterator<Item = SiteId> {
        let ids = SiteKind::ALL.into_iter().map(move |(kind, _)| SiteId { layer, kind });
        ids.filter(|&id| self.site(id).all_consumers().next().is_some())
    }

    pub fn output_site(&self) -> SiteId {
        SiteId { layer: self.layers.len(), kind: SiteKind::Output }
    }

    /// It has no consumers if the layer has no such site.
    pub fn site(&self, id: SiteId) -> Site<'_> {
        let site = match self.layers.get(id.layer) {
            // The output matrix is often the embedding too, which a scale would change.
            None => Site::new(None, [&self.output]),
            Some(layer) if id.kind <= SiteKind::AttentionOutput => mixer_site(layer, id.kind),
            Some(layer) => feed_forward_site(layer, id.kind),
        };
        Site { is_shared: id.kind.is_shared_by_experts(), ..site }
    }
}

fn mixer_site(layer: &Layer, kind: SiteKind) -> Site<'_> {
    match (kind, &layer.mixer) {
        (SiteKind::AttentionInput, mixer) => Site::new(Some(Producer::Norm(&layer.mixer_norm)), mixer_inputs(mixer)),
        (SiteKind::AttentionOutput, mixer) => Site::new(mixer_producer(mixer), [mixer.output()]),
        (SiteKind::LatentQuery, Mixer::Latent(latent)) => match &latent.query_latent {
            Some((_, norm)) => Site::new(Some(Producer::Norm(norm)), [&latent.query]),
            None => Site::default(),
        },
        (SiteKind::HeadQuery, Mixer::Latent(latent)) => Site::default().with_stacks([&latent.absorb_query]),
        (SiteKind::HeadLatent, Mixer::Latent(latent)) => Site::default().with_stacks([&latent.expand_value]),
        _ => Site::default(),
    }
}

fn mixer_inputs(mixer: &Mixer) -> Vec<&Linear> {
    match mixer {
        Mixer::Attention(attention) => [&attention.query]
            .into_iter()
            .chain(attention.own().into_iter().flat_map(|own| [&own.key, &own.value]))
            .collect(),
        Mixer::Latent(latent) => {
            vec![latent.query_latent.as_ref().map_or(&latent.query, |(down, _)| down), &latent.key]
        }
        Mixer::DeltaNet(net) => match &net.rates {
            Rates::Apart { beta, alpha } => vec![&net.projection, &net.gate, beta, alpha],
            Rates::ByKeyHead(rates) => vec![&net.projection, &net.gate, rates],
        },
        Mixer::ShortConvolution(convolution) => convolution.projection.iter().collect(),
    }
}

fn mixer_producer(mixer: &Mixer) -> Option<Producer<'_>> {
    Some(match mixer {
        Mixer::Attention(attention) => {
            let own = attention.own().filter(|own| own.value_norm.is_none())?;
            Producer::Rows { linear: &own.value, heads: Some(attention.heads) }
        }
        Mixer::Latent(latent) => Producer::Rows { linear: &latent.expand_value, heads: None },
        Mixer::DeltaNet(net) => Producer::Norm(&net.norm),
        Mixer::ShortConvolution(convolution) => Producer::Rows { linear: &convolution.projection[1], heads: None },
    })
}

fn feed_forward_site(layer: &Layer, kind: SiteKind) -> Site<'_> {
    fn up(mlp: &Mlp) -> Option<Producer<'_>> {
        mlp.is_linear_in_up().then_some(Producer::Rows { linear: &mlp.up, heads: None })
    }
    let (feed_forward, own_embedding) = (&layer.feed_forward, layer.own_embedding.as_ref());
    let (dense, experts) = (feed_forward.dense(), feed_forward.experts());
    let (norm, dense_inputs) =
        (Some(Producer::Norm(&layer.feed_forward_norm)), dense.into_iter().flat_map(Mlp::inputs));
    match (kind, feed_forward, experts) {
        (SiteKind::FeedForwardInput, FeedForward::Experts(experts), _) => {
            let consumers = [&experts.router.logits].into_iter().chain(dense_inputs).chain(&experts.shared_gate);
            Site::new(norm, consumers).with_stacks(experts.stacked.inputs())
        }
        (SiteKind::FeedForwardInput, ..) => Site::new(norm, dense_inputs),
        (SiteKind::ExpertInput, FeedForward::Both(both), _) => {
            Site::new(Some(Producer::Norm(&both.experts_norm)), []).with_stacks(both.experts.stacked.inputs())
        }
        (SiteKind::FeedForwardHidden, _, Some(experts)) => {
            Site::new(up(&experts.stacked), []).with_stacks([&experts.stacked.down])
        }
        (SiteKind::FeedForwardHidden, _, None) | (SiteKind::SharedHidden, _, Some(_)) => {
            Site::new(dense.and_then(up), dense.map(|dense| &dense.down))
        }
        (SiteKind::LayerEmbeddingInput, ..) => Site::new(None, own_embedding.map(|own| &own.gate)),
        (SiteKind::LayerEmbeddingHidden, ..) => Site::new(None, own_embedding.map(|own| &own.output)),
        _ => Site::default(),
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
    fn new(producer: Option<Producer<'a>>, consumers: impl IntoIterator<Item = &'a Linear>) -> Self {
        Self { producer, consumers: tensors_of(consumers), ..Self::default() }
    }

    fn with_stacks(self, stacks: impl IntoIterator<Item = &'a Linear>) -> Self {
        Self { expert_consumers: tensors_of(stacks), ..self }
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
        self.width() * if self.is_shared { 1 } else { self.experts().max(1) }
    }

    /// The tensors that an expert's statistics are for or, with none, those of all tokens.
    pub fn consumers_for(&self, expert: Option<usize>) -> &[&'a Tensor] {
        if expert.is_some() { &self.expert_consumers } else { &self.consumers }
    }
}

fn tensors_of<'a>(linears: impl IntoIterator<Item = &'a Linear>) -> Vec<&'a Tensor> {
    let mut tensors: Vec<_> = linears.into_iter().map(|linear| &linear.weight).collect();
    tensors.dedup_by_key(|tensor| &tensor.name);
    tensors
}

//! A model as a list of residual blocks between an embedding and a head. Each part holds its tensors, whose shapes
//! have been checked.

mod attention;
mod feed_forward;
mod head;
mod recurrent;
mod site;
mod sublayer;
mod weights;

pub use attention::*;
pub use feed_forward::*;
pub use head::*;
pub use recurrent::*;
pub use site::*;
pub use sublayer::*;
pub use weights::*;

use crate::model::Tensor;

#[derive(Clone)]
pub struct Network {
    pub width: usize,
    pub vocabulary: usize,
    /// The most tokens that it was trained to see at once.
    pub context: usize,
    pub embedding: Embedding,
    /// In the order of their layers. Draft layers, which only speculative decoding runs, are left out.
    pub blocks: Vec<Block>,
    /// Between the last block and the head.
    pub norm: Norm,
    pub head: Head,
    /// A setting of the model that changes what it computes, and that these parts leave out. Such a network can be
    /// imported and checked, but not run.
    pub omitted_setting: Option<String>,
}

/// It adds `scale * post_norm(part(pre_norm(stream)))` to the residual stream.
#[derive(Clone)]
pub struct Block {
    /// The number that its tensors have in their names. A layer is usually two blocks.
    pub layer: usize,
    /// It replaces the stream itself, before all else. So BERT's norm after each sum is the next block's.
    pub stream_norm: Option<Norm>,
    pub pre_norm: Option<Norm>,
    pub part: Part,
    pub post_norm: Option<Norm>,
    pub scale: f32,
    /// One value, which then multiplies the whole stream.
    pub stream_scale: Option<Tensor>,
}

/// Declares [`Part`], with a variant for each type of [`Sublayer`].
macro_rules! parts {
    ($($kind:ident),*) => {
        #[derive(Clone)]
        pub enum Part {
            $($kind(Box<$kind>)),*
        }

        impl Part {
            pub fn sublayer(&self) -> &dyn Sublayer {
                match self {
                    $(Self::$kind(part) => &**part),*
                }
            }
        }

        $(impl From<$kind> for Part {
            fn from(part: $kind) -> Self {
                Self::$kind(Box::new(part))
            }
        })*
    };
}

parts!(
    Attention,
    LatentAttention,
    DeltaNet,
    ShortConvolution,
    StateSpace,
    Mlp,
    Experts,
    DenseAndExperts,
    LayerEmbedding
);

impl Network {
    pub fn is_tied(&self) -> bool {
        self.is_output(&self.embedding.tokens)
    }

    /// Whether it is the matrix that makes logits.
    pub fn is_output(&self, matrix: &Tensor) -> bool {
        matches!(&self.head, Head::Logits(logits) if logits.output.weight.name == matrix.name)
    }

    /// None for a network that predicts tokens.
    pub fn pooling(&self) -> Option<&Pooling> {
        if let Head::Pooling(pooling) = &self.head { Some(pooling) } else { None }
    }

    /// The network must predict tokens.
    pub fn logits(&self) -> &Logits {
        let Head::Logits(logits) = &self.head else { unreachable!("what needs logits refuses a network that pools") };
        logits
    }

    pub fn layer_count(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.layer + 1)
    }

    /// The index of a layer's first block or, past the last layer, the number of blocks.
    pub fn first_block(&self, layer: usize) -> usize {
        self.blocks.partition_point(|block| block.layer < layer)
    }

    pub fn layer(&self, layer: usize) -> &[Block] {
        &self.blocks[self.first_block(layer)..self.first_block(layer + 1)]
    }

    /// A layer's attention, unless it has something else in its place.
    pub fn attention(&self, layer: usize) -> Option<&Attention> {
        self.layer(layer).iter().find_map(|block| block.part.attention())
    }

    /// In the order of the forward pass.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.blocks.iter().flat_map(Block::site_ids).chain(self.output_site())
    }

    /// Every one that is multiplied by, in that order.
    pub fn matrices(&self) -> Vec<&Tensor> {
        self.sites().flat_map(|site| Vec::from_iter(self.site(site).all_consumers())).collect()
    }

    pub fn matrix_bytes(&self) -> u64 {
        self.matrices().into_iter().map(Tensor::bytes).sum()
    }

    /// Those that a token is multiplied by.
    pub fn weights_per_token(&self) -> u64 {
        let used =
            self.blocks.iter().find_map(|block| block.part.experts()).map_or(1, |experts| experts.router.used as u64);
        self.matrices().into_iter().map(|matrix| matrix.weights() / matrix.experts() * used.min(matrix.experts())).sum()
    }

    pub fn has_experts(&self) -> bool {
        self.blocks.iter().any(|block| block.part.experts().is_some())
    }

    /// A head that pools has none: it sees only one vector of each text.
    pub fn output_site(&self) -> Option<SiteId> {
        self.pooling().is_none().then(|| SiteId { layer: self.layer_count(), kind: SiteKind::Output })
    }

    /// `id` is one of [`Network::sites`].
    pub fn site(&self, id: SiteId) -> Site<'_> {
        if id.kind == SiteKind::Output {
            // It has no producer, since the output matrix is often the embedding too, which a scale would change.
            return Site::new(id.kind, None).feeding([(Role::Output, &self.logits().output)]);
        }
        let mut sites = self.layer(id.layer).iter().flat_map(Block::sites);
        sites.find(|site| site.kind == id.kind).expect("the network has this site")
    }

    /// Whether the site's matrix is also the embedding, whose rows are looked up with no inputs to weigh them.
    pub fn is_looked_up(&self, id: SiteId) -> bool {
        id.kind == SiteKind::Output && self.is_tied()
    }
}

impl Block {
    /// With no post-norm and no scales.
    pub fn new(layer: usize, pre_norm: Option<Norm>, part: impl Into<Part>) -> Self {
        Self { layer, stream_norm: None, pre_norm, part: part.into(), post_norm: None, scale: 1.0, stream_scale: None }
    }

    pub fn sites(&self) -> Vec<Site<'_>> {
        self.part.sublayer().sites(self.pre_norm.as_ref())
    }

    pub fn site_ids(&self) -> Vec<SiteId> {
        self.sites().iter().map(|site| SiteId { layer: self.layer, kind: site.kind }).collect()
    }
}

impl Part {
    pub fn indexer(&self) -> Option<&Indexer> {
        if let Self::LatentAttention(attention) = self { attention.indexer.as_deref() } else { None }
    }

    pub fn attention(&self) -> Option<&Attention> {
        if let Self::Attention(attention) = self { Some(attention) } else { None }
    }

    pub fn experts(&self) -> Option<&Experts> {
        match self {
            Self::Experts(experts) => Some(experts),
            Self::DenseAndExperts(both) => Some(&both.experts),
            _ => None,
        }
    }
}

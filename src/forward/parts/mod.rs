//! What each kind of part computes: a function of its weights and one batch, written against [`Backend`].
//!
//! Each stops before the part's last matrix, so that the caller can look at that matrix's inputs, or choose its weights.

mod attention;
mod context;
mod feed_forward;
mod recurrent;
mod routing;

pub use context::Context;
pub use feed_forward::mlp;
pub use routing::{Route, route, route_adjoint};

use super::backend::Backend;
use crate::arch::Part;
use crate::error::Result;

/// The inputs of the matrix that is the part's `output`, which it must have. Routed experts are not run here.
pub fn hidden<B: Backend>(
    backend: &B,
    part: &Part,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let hidden = match part {
        Part::Attention(part) => attention::attention(backend, part, inputs, context),
        Part::LatentAttention(part) => attention::latent_attention(backend, part, inputs, context),
        Part::DeltaNet(part) => recurrent::delta_net(backend, part, inputs, context),
        Part::ShortConvolution(part) => recurrent::short_convolution(backend, part, inputs, context),
        Part::StateSpace(part) => recurrent::state_space(backend, part, inputs, context),
        Part::Mlp(part) => mlp(backend, part, inputs),
        Part::Experts(part) => feed_forward::shared_expert(backend, part, inputs),
        Part::DenseAndExperts(part) => mlp(backend, &part.dense, inputs),
        Part::LayerEmbedding(part) => feed_forward::layer_embedding(backend, part, inputs, context),
    };
    context.cache.release(context.layer);
    hidden
}

//! What a pass over the text shows of itself.

use std::sync::Arc;

use crate::arch::{Network, SiteId};
use crate::error::Result;
use crate::forward::State;

/// A site, as all tokens pass it or as one expert sees it. A head of latent attention counts as an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HookPoint {
    pub site: SiteId,
    pub expert: Option<usize>,
}

/// A batch of tokens at a hook point. In a pass with a quantized stream, they are those of that stream.
pub struct SiteInputs<'a, M> {
    pub values: &'a M,
    /// How much each token counts, unless they count alike.
    pub weights: Option<&'a [f32]>,
    pub error: Option<ActivationError<M>>,
}

/// The original stream less the quantized one.
pub enum ActivationError<M> {
    /// At the site itself.
    Inputs(M),
    /// In the residual stream once the site's one matrix has added to it, in the units of that matrix's outputs.
    Outputs(M),
}

/// Sees the activation at every site.
pub trait Observer<M> {
    fn observe(&mut self, point: HookPoint, inputs: SiteInputs<'_, M>) -> Result<()>;

    /// No more tokens will pass; for an expert, there may have been none. The quantized stream has not yet gone through the
    /// site's matrices, unless it lies within latent attention.
    fn finish(&mut self, point: HookPoint) -> Result<()>;

    /// The network that the quantized stream goes through from now on, if that is not the original.
    fn quantized(&self) -> Option<Arc<Network>> {
        None
    }

    /// The blocks in which a runtime will round the quantized stream at this point, if it will.
    fn input_block(&self, _point: HookPoint) -> Option<usize> {
        None
    }

    fn between_layers(&mut self, _state: &State<M>) -> Result<()> {
        Ok(())
    }
}

impl HookPoint {
    /// Whether it is an expert's share of inputs that the whole layer has.
    pub fn is_share_of_layer(self) -> bool {
        self.expert.is_some() && self.site.kind.is_shared_by_experts()
    }
}

impl<M> ActivationError<M> {
    pub fn matrix(&self) -> &M {
        let (Self::Inputs(matrix) | Self::Outputs(matrix)) = self;
        matrix
    }

    pub fn matrix_mut(&mut self) -> &mut M {
        let (Self::Inputs(matrix) | Self::Outputs(matrix)) = self;
        matrix
    }

    pub fn map(self, change: impl FnOnce(M) -> M) -> Self {
        match self {
            Self::Inputs(matrix) => Self::Inputs(change(matrix)),
            Self::Outputs(matrix) => Self::Outputs(change(matrix)),
        }
    }

    /// Of the same kind, with another matrix.
    pub fn with(&self, matrix: M) -> Self {
        if let Self::Inputs(_) = self { Self::Inputs(matrix) } else { Self::Outputs(matrix) }
    }
}

//! What every kind of part says about itself, so that other code need not know the kinds.

use super::site::Site;
use super::weights::{Heads, Linear, Norm};
use crate::model::Tensor;

pub trait Sublayer {
    /// In the order in which a token passes them. `pre_norm` is the block's.
    fn sites<'a>(&'a self, pre_norm: Option<&'a Norm>) -> Vec<Site<'a>>;

    /// The last matrix that every token goes through. Only routed experts can do without one.
    fn output(&self) -> Option<&Linear>;

    /// The heads that it attends with, if it does.
    fn heads(&self) -> Option<Heads> {
        None
    }

    fn cache(&self) -> CacheShape<'_> {
        CacheShape::Nothing
    }
}

/// What a part keeps of a sequence's earlier tokens.
pub enum CacheShape<'a> {
    Nothing,
    /// For each token in the window, so many keys' values and as many values' values.
    KeysAndValues {
        width: usize,
        window: Option<usize>,
    },
    /// For each token, a key of which the value is a part.
    Keys {
        width: usize,
    },
    /// The latest inputs of a convolution with these taps, and so many floats of state.
    Recurrent {
        taps: &'a Tensor,
        state: usize,
    },
}

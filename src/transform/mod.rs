//! From a model to a model, with its tensors' new bytes made as they are read.

pub mod equalize;
mod merge;
mod scales;
mod weight_stats;

pub use merge::merged;
pub use scales::{SCALE_KEYS, Scales, is_equalized, unequalized};

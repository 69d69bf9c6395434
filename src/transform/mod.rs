//! From a model to a model that computes the same function, with its tensors' new bytes made as they are read.

pub mod equalize;
mod scales;
mod weight_stats;

pub use scales::{SCALE_KEYS, Scales, is_equalized, unequalized};

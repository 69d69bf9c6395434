//! From a model to a model, with its tensors' new bytes made as they are read.

pub mod equalize;
mod merge;
mod scales;
mod tensor_scales;
mod weight_stats;

pub use merge::{merged, named_for_adapter};
pub use scales::{SCALE_KEYS, Scales, is_equalized, unequalized};
pub use tensor_scales::with_tensor_scales;

//! Running a model on text, a layer at a time, in f32. It is enough to calibrate and to measure,
//! and no more: there is no cache and no generation.

mod chunks;
pub mod divergence;
mod layers;
pub mod matrix;
mod moments;
mod network;
mod vocabulary;

pub use chunks::{Chunks, TooShort};
pub use moments::{Moments, collect_moments};
pub use network::{Network, Progress};
pub use vocabulary::Vocabulary;

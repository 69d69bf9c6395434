//! Running a [`Network`](crate::arch::Network) on text, a layer at a time, over a [`Backend`]. It is enough to calibrate
//! and to measure: there is no generation.

mod backend;
mod cache;
mod chunks;
pub mod cpu;
pub mod divergence;
mod estimate;
mod pass;
mod ready;
#[cfg(test)]
mod tests;
mod tokenizer;

pub use cache::{CacheCodec, CacheTypes};
pub use chunks::{Chunks, Text, TooShort};
pub use estimate::Estimate;
pub use pass::{ForwardPass, Observer, Tap, runnable};
pub use ready::ready_to_compare;
pub use tokenizer::Tokenizer;

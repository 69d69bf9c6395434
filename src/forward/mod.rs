//! Running a [`Network`](crate::arch::Network) on text, a layer at a time, over a [`Backend`]. It is enough to calibrate
//! and to measure: there is no generation.

mod backend;
mod chunks;
pub mod cpu;
pub mod divergence;
mod pass;
mod routing;
#[cfg(test)]
mod tests;
mod tokenizer;

pub use chunks::{Chunks, TooShort};
pub use pass::{ForwardPass, Observer, Tap, runnable};
pub use tokenizer::Tokenizer;

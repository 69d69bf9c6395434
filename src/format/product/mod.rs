//! Integer products of blocks with inputs that are rounded to 8 bits, as runtimes compute them on a CPU.
//!
//! A format only says how to [`Unpack`] a block to a byte for each weight, and the kernels are the same for all. The rules of
//! [`super::simd`] on inlining hold here too.

pub(super) mod bytes;
mod inputs;
mod matmul;
mod matvec;
mod span;
#[cfg(test)]
mod tests;
mod unpack;

pub use matmul::PANEL_ROWS;
pub use span::{Sink, Span};
pub use unpack::{Product, Unpack};

//! Timing kernels against the adapter's plain read speed, and the CPU's codecs.

pub mod catalogue;
pub mod cpu;
pub mod gate;
mod gpu;
mod record;
mod stats;

pub use gpu::{Bench, Rejected};
pub use record::{Key, Measurement, ModelBound, Run};

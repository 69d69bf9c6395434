//! Timing kernels against the adapter's plain read speed, and the CPU's codecs.

pub mod catalogue;
mod cpu;
pub mod gate;
mod gpu;
mod job;
mod record;
mod stats;

pub use gpu::Rejected;
pub use job::{KernelJob, time_codecs};
pub use record::{Key, Labelled, Measurement, ModelBound, Run};

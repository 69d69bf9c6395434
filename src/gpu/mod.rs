//! All that touches wgpu.
//!
//! A [`Problem`] says what to compute and a [`Kernel`], ours or the user's, says how. Its weights are
//! uploaded as [`Resident`]; joined with inputs they make a [`Job`], which can be run and timed.

pub mod adapter;
mod builtin;
mod ceiling;
mod compile;
mod device;
mod error;
mod job;
mod kernel;
pub mod manifest;
mod preprocess;
mod problem;
mod resident;
#[cfg(test)]
mod tests;
mod timing;
pub mod tuning;

pub use builtin::Builtin;
pub use ceiling::READ_SHAPES;
pub use device::{Gpu, Limits};
pub use error::GpuError;
pub use job::{Job, Output, UNWRITTEN};
pub use kernel::Kernel;
pub use problem::{Activations, Layout, Op, Problem, Weights};
pub use resident::Resident;
pub use timing::Stopwatch;

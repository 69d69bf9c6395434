//! Timing kernels against the adapter's plain read speed, and the CPU's codecs.

pub mod catalogue;
mod cpu;
pub mod gate;

mod job;
mod kernels;
mod record;
mod sampling;
mod stats;
mod timed_run;
mod tune;
mod workload;

pub use job::{BenchOptions, bench, compare};
pub use kernels::Rejected;
pub use record::{Estimate, KernelEstimate, Key, Labelled, Measurement, Run};

//! Timing kernels against the adapter's plain read speed, and the CPU's codecs.

mod against;
pub mod catalogue;
mod cpu;
pub mod gate;
mod job;
mod kernel_run;
mod kernels;
mod llama_bench;
mod logit_check;
mod options;
mod record;
mod sampling;
mod stats;
mod timed_run;
mod tune;
mod turns;
mod whole_model;
mod workload;

pub use job::{Benchmark, bench, compare};
pub use options::BenchOptions;
pub use record::{Estimate, KernelEstimate, Key, Labelled, Measurement, Rejected, Run, Speed};

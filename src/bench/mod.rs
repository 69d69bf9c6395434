//! Timing whole models, kernels against the adapter's plain read speed, and the CPU's codecs.

mod against;
pub mod catalogue;
mod cpu;
mod cpu_models;
mod cpu_products;
pub mod gate;
mod generated;
mod host;
mod job;
mod kernel_run;
mod kernels;
mod key;
mod llama_bench;
mod logit_check;
mod measurement;
mod options;
mod pace;
mod record;
mod sampling;
mod speed;
mod standard;
mod stats;
mod timed_run;
mod tune;
mod turns;
mod usage;
mod whole_model;
mod workload;

pub use job::{Benchmark, bench, compare};
pub use key::Key;
pub use measurement::Measurement;
pub use options::BenchOptions;
pub use record::{Estimate, KernelEstimate, Rejected, Run};
pub use speed::Speed;
pub use stats::{NOISY_PERCENT, is_noisy};

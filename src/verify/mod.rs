//! Running kernels on test cases and comparing them with the CPU decoders.

mod case;
mod choose;
mod compare;
mod diagnose;
mod exported;
pub mod forward;
pub mod from_model;
mod job;
mod kernels;
pub mod run;
pub mod suite;
#[cfg(test)]
pub mod tests;
mod tolerance;

pub use case::{Selection, Skipped};
pub use diagnose::Failure;
pub use forward::ForwardResult;
pub use job::{Verification, VerifyOptions, check_outputs, export_cases, verify};
pub use kernels::KernelOptions;
pub use run::{CaseResult, judge};
pub use tolerance::{Overrides, Tolerances};

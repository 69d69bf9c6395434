//! Running kernels on test cases and comparing them with the CPU decoders.

mod case;
mod compare;
mod diagnose;
pub mod exported;
pub mod from_model;
mod job;
pub mod run;
pub mod suite;
#[cfg(test)]
pub mod tests;
mod tolerance;

pub use case::{Selection, Skipped};
pub use diagnose::Failure;
pub use job::Job;
pub use run::{CaseResult, Findings, judge};
pub use tolerance::{Overrides, Tolerances};

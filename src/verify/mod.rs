//! Running kernels on test cases and comparing them with the CPU decoders.

mod case;
mod compare;
pub mod data;
mod diagnose;
pub mod from_model;
mod job;
mod reference;
pub mod run;
pub mod suite;
#[cfg(test)]
mod tests;
mod tolerance;

pub use case::Selection;
pub use diagnose::Failure;
pub use job::Job;
pub use run::{CaseResult, judge};
pub use tolerance::{Overrides, Tolerances};

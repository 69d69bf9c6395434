//! Running kernels on test cases and comparing them with the CPU decoders.

mod case;
mod choose;
mod compare;
mod diagnose;
mod drafting;
mod exported;
pub mod forward;
pub mod from_model;
mod job;
mod kernels;
#[cfg(test)]
mod mutants;
pub mod planned;
pub mod run;
mod shader;
mod sizes;
pub mod suite;
#[cfg(test)]
pub mod tests;
mod tolerance;
mod verdict;
mod verification;

pub use case::{Selection, Skipped};
pub use diagnose::Failure;
pub use drafting::{DraftOutcome, Drafted, draft_manifests, unsolved};
pub use forward::ForwardResult;
pub use job::{VerifyOptions, check_outputs, export_cases, verify};
pub use kernels::KernelOptions;
pub use run::CaseResult;
pub use tolerance::{Overrides, Tolerances};
pub use verdict::{Standard, judge};
pub use verification::{KernelError, Verification};

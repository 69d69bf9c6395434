//! Quantizing a model: [`Plan`] decides every tensor's type, size and place, and [`run`] carries it out.

mod importance;
mod keys;
mod mix;
mod plan;
mod preset;
mod run;
mod transcode;

pub use plan::{Choices, Plan, PlannedTensor};
pub use preset::Preset;
pub use run::{Outcome, RunError, Settings, run};
pub use transcode::Loss;

//! Quantizing a model, in stages: [`plan`] decides every tensor's type, size and place; `importance` says which columns
//! matter; `encode` turns weights into blocks; and `write` carries the plans out. A [`Job`] joins them.

mod costs;
mod encode;
mod importance;
mod input;
mod job;
mod naming;
pub mod plan;
mod planner;
mod prepare;
mod request;
mod self_check;
mod sinks;
mod sources;
mod targets;
mod write;

pub use encode::Loss;
pub use job::Job;
pub use request::{Goal, ImatrixFilter, ImportanceSource, NamedRecipe, Replace, Request};
pub use self_check::SelfCheck;
pub use write::{FileState, Outcome, Output};

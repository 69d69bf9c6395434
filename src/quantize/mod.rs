//! Quantizing a model. It flows one way, in [`quantize`]: open, transform, measure, plan, round, write, check.

mod encode;
mod importance;
mod input;
mod method;
mod naming;
mod options;
pub mod plan;
mod planner;
mod prepare;
mod produce;
mod run;
mod self_check;
mod sinks;
mod sources;
mod targets;
mod types;
mod write;

pub use encode::Loss;
pub use method::{EqualizePolicy, ImatrixFilter, ImportanceSource, Method};
pub use naming::default_stem;
pub use options::{Contents, Goal, NamedRecipe, QuantizeOptions, Replace};
pub use produce::Outcome;
pub use run::{Forecast, InputNotes, Listener, Quantized, quantize};
pub use self_check::SelfCheck;
pub use write::{FileState, Output, input_digest};

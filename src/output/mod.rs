//! Output files that appear whole or not at all. One is written in a hidden folder beside its target, synced, then renamed.

mod earlier;
mod error;
mod pending;
mod staging;
mod target;

pub use earlier::sealed;
pub use error::OutputError;
pub use pending::{Batch, PendingFile, finish_all};
pub use staging::sweep;
pub use target::{Inputs, Target, is_same_place};

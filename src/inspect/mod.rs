//! Looking inside a model: where its bytes go, what its weights are like, what is wrong with it, and
//! how far it is from its original.

pub mod against;
mod check;
mod fit;
mod holes;
mod job;
pub mod several;
mod stats;
pub mod summary;

pub use fit::Fit;
pub use job::{Against, Findings, InspectOptions, inspect};
pub use several::{Checked, check_several};

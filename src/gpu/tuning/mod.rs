//! How our kernels divide their work. Every choice is correct everywhere; only the speed differs.

mod rules;
mod saved;
mod sweep;
mod tiles;

pub use rules::Hardware;
pub(super) use rules::{Tuning, heads_at_once, heads_per_key, unit_weights};
pub use saved::{Entry, SavedTuning};
pub use sweep::{Settings, Sweep};

//! How our kernels divide their work. Every choice is correct everywhere; only the speed differs.

mod file;
mod flash;
mod hardware;
mod rules;
mod saved;
mod sweep;
mod tiles;

pub use file::{Entry, SavedTuning, Settings};
pub(super) use flash::{Flash, most_seen, sums_in_halves};
pub use hardware::{Cores, Hardware};
pub(super) use rules::{Tuning, heads_at_once, heads_per_key, unit_weights};
pub use sweep::Sweep;
pub(super) use tiles::Tile;

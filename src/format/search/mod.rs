//! The searches that all encoders share. A format supplies its grid, its starts and its packing.
//!
//! Each search rounds a group from several starts, fits the scale to each rounding by weighted
//! least squares, and keeps the best. Codes are then chosen against the scale as it is stored.

pub mod affine;
pub mod exact;
pub mod grid;
pub mod scale;
pub mod two_level;

use super::Effort;

/// Where a search starts from, most useful first, and how many the default effort tries.
///
/// The order was chosen greedily on layer matrices of GPT-2 and SmolLM2: each start is the one that
/// lowered the error most, given those before it.
pub struct Starts<T: 'static> {
    pub all: &'static [T],
    pub normal: usize,
}

impl<T> Starts<T> {
    #[inline(always)]
    pub fn at(&self, effort: Effort) -> &'static [T] {
        match effort {
            Effort::Fast => &self.all[..1],
            Effort::Normal => &self.all[..self.normal],
            Effort::Max => self.all,
        }
    }
}

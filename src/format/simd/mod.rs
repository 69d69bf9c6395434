//! The SIMD layer under the encoders: **one block to a lane**.
//!
//! An encoder reads like scalar code for a single block, but each number in it is a vector that
//! holds that number for 4, 8 or 16 blocks. Lanes never mix, so the bytes cannot depend on the
//! vector width. To keep it so, and fast:
//!
//! - fuse a multiply and an add only by `mul_add_precise`, which every level rounds alike, and use no approximate instruction;
//! - let no NaN arise, and no sign of a zero from `min` or `max` reach the bytes: CPUs differ there;
//! - mark every function `#[inline(always)]` and use no closures, or that code is compiled without
//!   the instruction set.

pub mod instructions;
mod lanes;
mod level;
mod packed;
mod tile;

pub use lanes::*;
#[cfg(test)]
pub use level::available_levels;
pub(crate) use level::with_simd;
pub use level::{chosen_level, level};
pub use packed::Packed;
pub use tile::{Emphasis, Group, Tile};

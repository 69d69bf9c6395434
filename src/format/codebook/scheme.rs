//! What a codebook format tells the encoder about itself.

use super::layout::Part;
use super::scan::Codebook;

/// Weights that are rounded together: one point, or two.
pub const RUN: usize = 8;
pub const BLOCK: usize = 256;

/// A block has 256 weights, each `d * (2 * step + 1) * level` with a sign or a shift.
pub struct Scheme {
    pub block_bytes: usize,
    pub book: &'static Codebook,
    /// Rising. Those beyond the codebook's number are not read.
    pub levels: [f32; 8],
    pub signing: Signing,
    /// Weights that share a step.
    pub sub_block: usize,
    pub step_count: u32,
    /// About the best scale for a sub-block whose weights have an RMS of 1.
    pub scale_for_rms: f32,

    pub d: Part,
    pub steps: Part,
    pub indices: Part,
    /// A value for each run, or for each sub-block where that shares its shift.
    pub signs: Part,
}

pub trait HasScheme {
    const SCHEME: &Scheme;
}

/// How a run's points are moved before they are scaled. A set bit means minus.
#[derive(Clone, Copy, PartialEq)]
pub enum Signing {
    /// A sign for each weight.
    Free,
    /// The same, with an even number of minuses.
    Even,
    /// All of a run's levels go up or down by [`SHIFT`].
    ShiftEachRun,
    /// As do all of a sub-block's.
    ShiftEachSubBlock,
}

pub const SHIFT: f32 = 0.125;

impl Scheme {
    #[inline(always)]
    pub(super) fn has_shifts(&self) -> bool {
        matches!(self.signing, Signing::ShiftEachRun | Signing::ShiftEachSubBlock)
    }

    #[inline(always)]
    pub(super) fn sub_block_of(&self, run: usize) -> usize {
        run * RUN / self.sub_block
    }

    /// Which of [`Scheme::signs`] is a run's.
    #[inline(always)]
    pub(super) fn signs_of(&self, run: usize) -> usize {
        if self.signing == Signing::ShiftEachSubBlock { self.sub_block_of(run) } else { run }
    }
}

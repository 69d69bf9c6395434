//! Blocks and inputs, unpacked.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, u8x32};

/// 256 values, in groups of 16. A weight is `scale * code - offset`. An input is `scale * code`, and the offsets then hold the
/// groups' sums. A code is a signed byte.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Span {
    pub(super) codes: [[u8; 32]; 8],
    pub(super) scales: [f32; 16],
    pub(super) offsets: [f32; 16],
    /// Of each group of inputs' codes.
    pub(super) sums: [i16; 16],
}

impl Span {
    pub const VALUES: usize = 256;
    pub const ZERO: Self = Self { codes: [[0; 32]; 8], scales: [0.0; 16], offsets: [0.0; 16], sums: [0; 16] };
}

/// For each group a whole number of at most 8 bits, and the unit that they are in.
pub type Steps<S> = (i16x16<S>, f32);

/// What a block is unpacked into. A run is 32 of its weights.
pub trait Sink<S: Simd> {
    fn run(&mut self, run: usize, codes: u8x32<S>, scale: f32, offset: Option<f32>);

    /// A whole span.
    fn span(&mut self, codes: [u8x32<S>; 8], scales: Steps<S>, offsets: Option<Steps<S>>);
}

/// Keeps a block in a span, from this run on.
pub(super) struct Store<'a>(pub &'a mut Span, pub usize);

impl<S: Simd> Sink<S> for Store<'_> {
    #[inline(always)]
    fn run(&mut self, run: usize, codes: u8x32<S>, scale: f32, offset: Option<f32>) {
        let (span, run) = (&mut *self.0, self.1 + run);
        span.codes[run] = codes.into();
        span.scales[2 * run..][..2].fill(scale);
        span.offsets[2 * run..][..2].fill(offset.unwrap_or(0.0));
    }

    #[inline(always)]
    fn span(&mut self, codes: [u8x32<S>; 8], scales: Steps<S>, offsets: Option<Steps<S>>) {
        for run in 0..8 {
            self.0.codes[run] = codes[run].into();
        }
        let offsets = offsets.unwrap_or((scales.0, 0.0));
        for group in 0..16 {
            self.0.scales[group] = scales.1 * f32::from(scales.0[group]);
            self.0.offsets[group] = offsets.1 * f32::from(offsets.0[group]);
        }
    }
}

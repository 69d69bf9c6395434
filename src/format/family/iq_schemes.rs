//! The IQ1, IQ2 and IQ3 formats as their encoder sees them. [`super::iq`] describes the layouts in words.

use super::iq::*;
use super::iq_grids as grids;
use crate::format::codebook::{Codebook, HasScheme, Part, Scheme, Signing, field};

const FIRST_TWO_BYTES: Part = Part(&[field(0..16, 0)]);
const IQ2_LEVELS: [f32; 8] = [1.0, 3.125, 5.375, 0.0, 0.0, 0.0, 0.0, 0.0];

static IQ1_S: Scheme = Scheme {
    block_bytes: 50,
    book: &Codebook::new(&grids::IQ1, 8),
    levels: [-1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    signing: Signing::ShiftEachSubBlock,
    sub_block: 32,
    step_count: 8,
    scale_for_rms: 1.38,
    d: FIRST_TWO_BYTES,
    steps: Part(&[field(0..3, 34).at_bit(12).every(16)]),
    indices: Part(&[field(0..8, 2), field(8..11, 34).fours_every(16)]),
    signs: Part(&[field(0..1, 34).at_bit(15).every(16)]),
};

static IQ1_M: Scheme = Scheme {
    block_bytes: 56,
    signing: Signing::ShiftEachRun,
    sub_block: 16,
    d: Part(&[
        field(0..4, 49).at_bit(4),
        field(4..8, 51).at_bit(4),
        field(8..12, 53).at_bit(4),
        field(12..16, 55).at_bit(4),
    ]),
    steps: Part(&[field(0..3, 48).fours_every(16)]),
    indices: Part(&[field(0..8, 0), field(8..11, 32).every(4)]),
    signs: Part(&[field(0..1, 32).at_bit(3).every(4)]),
    ..IQ1_S
};

static IQ2_XXS: Scheme = Scheme {
    block_bytes: 66,
    book: &Codebook::new(&grids::IQ2_XXS, 8),
    levels: IQ2_LEVELS,
    signing: Signing::Even,
    sub_block: 32,
    step_count: 16,
    scale_for_rms: 0.36,
    d: FIRST_TWO_BYTES,
    steps: Part(&[field(0..4, 9).at_bit(4).every(64)]),
    indices: Part(&[field(0..8, 2).fours_every(64)]),
    signs: Part(&[field(0..7, 6).fours_every(64)]),
};

static IQ2_XS: Scheme = Scheme {
    block_bytes: 74,
    book: &Codebook::new(&grids::IQ2_XS, 8),
    sub_block: 16,
    steps: Part(&[field(0..4, 66)]),
    indices: Part(&[field(0..9, 2).every(16)]),
    signs: Part(&[field(0..7, 3).at_bit(1).every(16)]),
    ..IQ2_XXS
};

static IQ2_S: Scheme = Scheme {
    block_bytes: 82,
    book: &Codebook::new(&grids::IQ2_S, 8),
    signing: Signing::Free,
    steps: Part(&[field(0..4, 74)]),
    indices: Part(&[field(0..8, 2), field(8..10, 66)]),
    signs: Part(&[field(0..8, 34)]),
    ..IQ2_XS
};

static IQ3_XXS: Scheme = Scheme {
    block_bytes: 98,
    book: &Codebook::new(&grids::IQ3_XXS, 4),
    levels: [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.5],
    signing: Signing::Even,
    sub_block: 32,
    step_count: 16,
    scale_for_rms: 0.166,
    d: FIRST_TWO_BYTES,
    steps: Part(&[field(0..4, 69).at_bit(4).every(32)]),
    indices: Part(&[field(0..8, 2)]),
    signs: Part(&[field(0..7, 66).fours_every(32)]),
};

static IQ3_S: Scheme = Scheme {
    block_bytes: 110,
    book: &Codebook::new(&grids::IQ3_S, 4),
    levels: [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0],
    signing: Signing::Free,
    steps: Part(&[field(0..4, 106)]),
    indices: Part(&[field(0..8, 2), field(8..9, 66)]),
    signs: Part(&[field(0..8, 74)]),
    ..IQ3_XXS
};

macro_rules! schemes {
    ($($format:ident: $scheme:ident),*) => { $(impl HasScheme for $format { const SCHEME: &Scheme = &$scheme; })* };
}

schemes!(Iq1S: IQ1_S, Iq1M: IQ1_M, Iq2Xxs: IQ2_XXS, Iq2Xs: IQ2_XS, Iq2S: IQ2_S, Iq3Xxs: IQ3_XXS, Iq3S: IQ3_S);

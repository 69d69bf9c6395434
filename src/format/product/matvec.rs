//! One row times one token, as the row is unpacked. Its codes never leave the registers.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i16x16, i32x8, u8x32};

use super::span::{Sink, Span, Steps};
use crate::format::simd::instructions::pair_products;

/// For each of four runs, where its two groups' steps lie among eight.
static PLACES: [[u8; 32]; 4] = {
    let (mut places, mut i) = ([[0; 32]; 4], 0);
    while i < 128 {
        places[i / 32][i % 32] = (i / 16 * 2 + i % 2) as u8;
        i += 1;
    }
    places
};

pub struct RowSum<S: Simd> {
    simd: S,
    may_be_negative: bool,
    places: &'static [[u8; 32]; 4],
    /// They take turns, so that an addition need not wait for the last.
    sums: [f32x8<S>; 2],
    /// The shares of runs' offsets.
    offsets: f32,
}

pub struct WithInputs<'a, S: Simd> {
    pub sum: &'a mut RowSum<S>,
    pub inputs: &'a Span,
    /// Of the block, within the span.
    pub first_run: usize,
}

impl<S: Simd> RowSum<S> {
    #[inline(always)]
    pub fn new(simd: S, bits: u32) -> Self {
        // If it knew them, the compiler would turn each of q4_k's shuffles into three.
        let places = std::hint::black_box(&PLACES);
        Self { simd, places, may_be_negative: bits == 8, sums: [f32x8::splat(simd, 0.0); 2], offsets: 0.0 }
    }

    #[inline(always)]
    pub fn total(&self) -> f32 {
        (self.sums[0] + self.sums[1]).reduce_sum() - self.offsets
    }

    #[inline(always)]
    fn pairs(&self, codes: u8x32<S>, inputs: &[u8; 32]) -> i16x16<S> {
        pair_products::<S, _>(codes, u8x32::simd_from(self.simd, *inputs), self.may_be_negative)
    }

    #[inline(always)]
    fn add(&mut self, dots: i32x8<S>, scale: f32) {
        self.sums = [self.sums[1], dots.to_float::<f32x8<S>>().mul_add(scale, self.sums[0])];
    }
}

impl<S: Simd> Sink<S> for WithInputs<'_, S> {
    #[inline(always)]
    fn run(&mut self, run: usize, codes: u8x32<S>, scale: f32, offset: Option<f32>) {
        let (sum, inputs, run) = (&mut *self.sum, self.inputs, (self.first_run + run) % 8);
        sum.add(sum.pairs(codes, &inputs.codes[run]).pairwise_widening_add(), scale * inputs.scales[2 * run]);
        if let Some(offset) = offset {
            sum.offsets += offset * inputs.offsets[2 * run];
        }
    }

    /// Its inputs have one scale, so the groups' steps are multiplied by in integers.
    #[inline(always)]
    fn span(&mut self, codes: [u8x32<S>; 8], (steps, unit): Steps<S>, offsets: Option<Steps<S>>) {
        let (simd, inputs, sum) = (self.sum.simd, self.inputs, &mut *self.sum);
        let (first, second) = steps.bitcast::<u8x32<S>>().split();
        let (halves, mut dots) = ([first.combine(first), second.combine(second)], i32x8::splat(simd, 0));
        for run in 0..8 {
            let places = u8x32::simd_from(simd, sum.places[run % 4]);
            let steps: i16x16<S> = halves[run / 4].swizzle_dyn_within_blocks(places).bitcast();
            dots += sum.pairs(codes[run], &inputs.codes[run]).pairwise_dot_product(steps);
        }
        sum.add(dots, unit * inputs.scales[0]);
        if let Some((steps, unit)) = offsets {
            sum.add(steps.pairwise_dot_product(i16x16::simd_from(simd, inputs.sums)), -unit * inputs.scales[0]);
        }
    }
}

//! Rounding a token's inputs to 8 bits.

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16, i32x16, u8x32, u32x16};

use super::bytes::in_columns;
use super::span::Span;
use super::unpack::Product;
use crate::format::simd::{ROUNDER, with_simd};

impl Product {
    /// To the 255 steps of ggml's q8_0 or q8_K. A block with a value that is not finite makes every product so.
    pub fn round(&self, level: Level, values: &[f32], spans: &mut [Span]) {
        with_simd!(level, simd => for (values, span) in values.chunks(Span::VALUES).zip(spans) {
            if values.len() < Span::VALUES {
                *span = Span::ZERO;
            }
            let runs = values.as_chunks::<32>().0;
            let shared_step = if self.input_block == Span::VALUES { Some(step_for(simd, runs)) } else { None };
            for (run, values) in runs.iter().enumerate().take(8) {
                let step = match shared_step {
                    Some(step) => step,
                    None => step_for(simd, &runs[run..=run]),
                };
                self.round_run(simd, values, step, (span, run));
            }
        });
    }

    #[inline(always)]
    fn round_run<S: Simd>(&self, simd: S, values: &[f32; 32], step: f32, (span, run): (&mut Span, usize)) {
        let inverse = if step.is_normal() { step.recip() } else { 0.0 };
        let (mut halves, mut sums) = ([i32x16::splat(simd, 0); 2], [0; 2]);
        for half in 0..2 {
            let shifted = f32x16::from_slice(simd, &values[16 * half..][..16]) * inverse + ROUNDER;
            halves[half] = shifted.bitcast::<i32x16<S>>() - ROUNDER.to_bits().cast_signed();
            sums[half] = halves[half].reduce_sum() as i16;
        }
        let (first, second) = halves[0].saturating_narrow(halves[1]).split();
        let mut codes: u8x32<S> = first.saturating_narrow(second).bitcast();
        if self.is_in_columns {
            let mut places = [0; 32];
            for i in 0..32 {
                places[i] = in_columns(i) as u8;
            }
            codes = codes.swizzle_dyn(u8x32::simd_from(simd, places));
        }
        span.codes[run] = codes.into();
        // A kernel that takes 32 weights at a time reads only the first of their two offsets.
        let totals = if self.group == 32 { [sums[0].wrapping_add(sums[1]), 0] } else { sums };
        let scale = step * self.factor;
        for half in 0..2 {
            let group = 2 * run + half;
            (span.scales[group], span.offsets[group], span.sums[group]) =
                (scale, scale * f32::from(totals[half]), sums[half]);
        }
    }
}

/// The peak is found by the bits, among which a NaN is greatest.
#[inline(always)]
fn step_for<S: Simd>(simd: S, runs: &[[f32; 32]]) -> f32 {
    let mut peaks = u32x16::splat(simd, 0);
    for values in runs.as_flattened().as_chunks::<16>().0 {
        peaks = peaks.max(f32x16::load_array_ref(simd, values).abs().bitcast::<u32x16<S>>());
    }
    f32::from_bits(peaks.reduce_max()) / 127.0
}

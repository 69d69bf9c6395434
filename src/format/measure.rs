//! Scans over decoded weights.

use std::ops::AddAssign;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8};

use super::simd::{self, with_simd};

/// The first weight that is NaN or larger in magnitude than `limit`, with its index.
pub fn first_beyond(weights: &[f32], limit: f32) -> Option<(usize, f32)> {
    // Magnitudes order as their bits do, with NaN above infinity.
    let magnitude = |weight: f32| weight.abs().to_bits();
    let largest = with_simd!(simd::level(), _ => {
        let mut largest = 0;
        for &weight in weights {
            largest = largest.max(magnitude(weight));
        }
        largest
    });
    if largest <= limit.to_bits() {
        return None;
    }
    weights.iter().copied().enumerate().find(|&(_, weight)| magnitude(weight) > limit.to_bits())
}

/// The sums behind a relative error. They add up over pieces of a tensor, and over tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SquaredError {
    pub error: f64,
    pub original: f64,
}

impl SquaredError {
    pub fn between(original: &[f32], decoded: &[f32]) -> Self {
        with_simd!(simd::level(), simd => Self::sum(simd, original, decoded))
    }

    /// A fixed number of partial sums makes the total the same on every CPU.
    #[inline(always)]
    fn sum<S: Simd>(simd: S, original: &[f32], decoded: &[f32]) -> Self {
        let (original, original_tail) = original.as_chunks::<16>();
        let (decoded, decoded_tail) = decoded.as_chunks::<16>();
        let (mut errors, mut squares) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 0.0));
        for (x, y) in original.iter().zip(decoded) {
            let x = f32x16::load_array_ref(simd, x);
            errors += squares_in_f64(x - f32x16::load_array_ref(simd, y));
            squares += squares_in_f64(x);
        }
        let mut total = Self { error: errors.reduce_sum(), original: squares.reduce_sum() };
        for (&x, &y) in original_tail.iter().zip(decoded_tail) {
            total += Self { error: f64::from(x - y) * f64::from(x - y), original: f64::from(x) * f64::from(x) };
        }
        total
    }

    /// `sqrt(sum of squared error / sum of squared original)`, and 0 where there is no error.
    pub fn rel_rmse(self) -> f64 {
        if self.error == 0.0 { 0.0 } else { (self.error / self.original).sqrt() }
    }
}

#[inline(always)]
fn squares_in_f64<S: Simd>(values: f32x16<S>) -> f64x8<S> {
    let (low, high) = values.widen();
    low * low + high * high
}

impl AddAssign for SquaredError {
    fn add_assign(&mut self, other: Self) {
        self.error += other.error;
        self.original += other.original;
    }
}

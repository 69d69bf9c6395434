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
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SquaredError {
    pub error: f64,
    pub original: f64,
}

impl SquaredError {
    pub fn between(original: &[f32], decoded: &[f32]) -> Self {
        with_simd!(simd::level(), simd => Agreement::sum::<_, false>(simd, original, decoded)).squared
    }

    /// With each square multiplied by its importance.
    pub fn weighted(original: &[f32], decoded: &[f32], importance: &[f32]) -> Self {
        with_simd!(simd::level(), _ => {
            // Separate partial sums let this vectorise.
            let (mut errors, mut squares) = ([0.0; 8], [0.0; 8]);
            for ((x, y), importance) in original.chunks(8).zip(decoded.chunks(8)).zip(importance.chunks(8)) {
                for (i, ((&x, &y), &importance)) in x.iter().zip(y).zip(importance).enumerate() {
                    errors[i] += f64::from(importance) * f64::from(x - y) * f64::from(x - y);
                    squares[i] += f64::from(importance) * f64::from(x) * f64::from(x);
                }
            }
            Self { error: errors.iter().sum(), original: squares.iter().sum() }
        })
    }

    /// `sqrt(sum of squared error / sum of squared original)`, and 0 where there is no error.
    pub fn rel_rmse(self) -> f64 {
        if self.error == 0.0 { 0.0 } else { (self.error / self.original).sqrt() }
    }
}

/// All that a comparison of two tensors reports.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    pub squared: SquaredError,
    /// The sum of the copy's squares.
    energy: f64,
    pub largest_error: f32,
}

impl Agreement {
    pub fn between(original: &[f32], copy: &[f32]) -> Self {
        with_simd!(simd::level(), simd => Self::sum::<_, true>(simd, original, copy))
    }

    pub fn cosine(&self) -> f64 {
        let SquaredError { error, original } = self.squared;
        if error == 0.0 { 1.0 } else { (original + self.energy - error) / (2.0 * (original * self.energy).sqrt()) }
    }

    /// A fixed number of partial sums makes the total the same on every CPU. Unless `ALL`, only `squared` is filled.
    #[inline(always)]
    fn sum<S: Simd, const ALL: bool>(simd: S, original: &[f32], copy: &[f32]) -> Self {
        let ((original, original_tail), (copy, copy_tail)) = (original.as_chunks::<16>(), copy.as_chunks::<16>());
        let [mut errors, mut squares, mut energy] = [f64x8::splat(simd, 0.0); 3];
        let mut largest = f32x16::splat(simd, 0.0);
        for (x, y) in original.iter().zip(copy) {
            let (x, y) = (f32x16::load_array_ref(simd, x), f32x16::load_array_ref(simd, y));
            errors += squares_in_f64(x - y);
            squares += squares_in_f64(x);
            if ALL {
                energy += squares_in_f64(y);
                largest = largest.max((x - y).abs());
            }
        }
        let squared = SquaredError { error: errors.reduce_sum(), original: squares.reduce_sum() };
        let mut total = Self { squared, energy: energy.reduce_sum(), largest_error: largest.reduce_max() };
        for (&x, &y) in original_tail.iter().zip(copy_tail) {
            let squared = SquaredError { error: f64::from(x - y).powi(2), original: f64::from(x).powi(2) };
            total += Self { squared, energy: f64::from(y).powi(2), largest_error: (x - y).abs() };
        }
        total
    }
}

impl AddAssign for Agreement {
    fn add_assign(&mut self, other: Self) {
        self.squared += other.squared;
        self.energy += other.energy;
        // A maximum would pass over a NaN.
        self.largest_error =
            if self.squared.error.is_nan() { f32::NAN } else { self.largest_error.max(other.largest_error) };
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

pub fn all_finite_and_not_negative(values: &[f32]) -> bool {
    // Such floats order as their bits do, once adding zero has cleared the sign of a zero.
    let largest = with_simd!(simd::level(), _ => values.iter().fold(0, |top, value| (value + 0.0).to_bits().max(top)));
    largest <= f32::MAX.to_bits()
}

/// The upper one, of an even number. There must be at least one value.
pub fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}

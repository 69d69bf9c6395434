//! Lane-wise arithmetic that gives the same bits on every instruction set.

use fearless_simd::prelude::*;

/// A float for each block of a tile.
pub type Floats<S> = <S as Simd>::f32s;
/// An unsigned integer for each block of a tile.
pub type Words<S> = <S as Simd>::u32s;

pub const MAX_LANES: usize = 16;
pub const LARGEST_HALF: f32 = 65504.0;
pub const SMALLEST_HALF: f32 = 1.0 / (1 << 24) as f32;
const SMALLEST_NORMAL_HALF: f32 = 1.0 / (1 << 14) as f32;

/// Adding this to a small float leaves the nearest integer in the low bits of the mantissa.
pub const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
pub fn lane_count<S: Simd>() -> usize {
    Floats::<S>::LEN
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::<S>::splat(simd, value)
}

/// Operations that the encoders share, on [`Floats`].
pub trait Lanes<S: Simd>: SimdFloat<S, Element = f32> {
    /// The nearest integer within `low..=high`, ties to even.
    #[inline(always)]
    fn round_within(self, low: f32, high: f32) -> Self {
        self.max(low).min(high).round_ties_even()
    }

    /// The low byte of the whole number that is nearest to a small one, in two's complement.
    #[inline(always)]
    fn low_byte(self) -> Self::Bits {
        (self + ROUNDER).to_bits() & 0xff
    }

    /// `1 / self`, or 0 where `self` is no larger than `floor` in magnitude.
    #[inline(always)]
    fn inverse_above(self, floor: f32) -> Self {
        self.abs().simd_gt(floor).select(self.recip(), Self::splat(self.token(), 0.0))
    }

    /// `1 / self`, or 0 where `self` is far too small for any f16 scale to hold.
    #[inline(always)]
    fn inverse(self) -> Self {
        self.inverse_above(1e-15)
    }

    /// The nearest value that an f16 holds, ties to even; beyond its range, the largest.
    #[inline(always)]
    fn round_to_half(self) -> Self {
        let magnitude = self.abs().min(LARGEST_HALF);
        // An f16 has 13 fewer mantissa bits, and its steps stop shrinking at 2^-14.
        let power = Self::from_bits(magnitude.to_bits() & 0x7f80_0000).max(SMALLEST_NORMAL_HALF);
        let rounder = power * 8192.0;
        ((magnitude + rounder) - rounder).copysign(self)
    }
}

impl<S: Simd, F: SimdFloat<S, Element = f32>> Lanes<S> for F {}

/// The f16 bits of a value that an f16 holds.
#[inline(always)]
pub fn half_bits<S: Simd>(value: Floats<S>) -> Words<S> {
    let magnitude = value.abs();
    let normal = (magnitude.to_bits() >> 13u32) - ((127 - 15) << 10);
    // Steps of 2^-24 are those of the mantissa of a float just above one half.
    let subnormal = (magnitude + 0.5).to_bits() & 0x3ff;
    let sign = (value.to_bits() >> 16u32) & 0x8000;
    magnitude.simd_lt(SMALLEST_NORMAL_HALF).select(subnormal, normal) | sign
}

/// `bit` where `set`, else 0.
#[inline(always)]
pub fn flag<S: Simd>(set: S::mask32s, bit: u32) -> Words<S> {
    set.to_vector().cast_unsigned() & bit
}

/// The first of the values that are largest in magnitude, with its sign.
#[inline(always)]
pub fn peak<S: Simd>(values: &[Floats<S>]) -> Floats<S> {
    let mut peak = splat(values[0].token(), 0.0);
    let mut largest = peak;
    for &value in values {
        peak = value.abs().simd_gt(largest).select(value, peak);
        largest = largest.max(value.abs());
    }
    peak
}

#[inline(always)]
pub fn largest_magnitude<S: Simd>(values: &[Floats<S>]) -> Floats<S> {
    let mut largest = splat(values[0].token(), 0.0);
    for &value in values {
        largest = largest.max(value.abs());
    }
    largest
}

/// The least and the greatest value. A zero comes out positive.
#[inline(always)]
pub fn extremes<S: Simd>(values: &[Floats<S>]) -> (Floats<S>, Floats<S>) {
    let (mut least, mut greatest) = (values[0], values[0]);
    for &value in values {
        least = least.min(value);
        greatest = greatest.max(value);
    }
    (least + 0.0, greatest + 0.0)
}

/// The sum of squares, added left to right as the reference encoders do.
#[inline(always)]
pub fn sum_of_squares<S: Simd>(values: &[Floats<S>]) -> Floats<S> {
    let mut sum = splat(values[0].token(), 0.0);
    for &value in values {
        sum += value * value;
    }
    sum
}

#[inline(always)]
pub fn root_mean_square<S: Simd>(values: &[Floats<S>]) -> Floats<S> {
    (sum_of_squares::<S>(values) * (1.0 / values.len() as f32)).sqrt()
}

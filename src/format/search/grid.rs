//! The values that a code can stand for, in units of the scale.

use fearless_simd::prelude::*;

use crate::format::simd::*;

/// A value that is fewer steps than this beyond the end of a grid of integers rounds to that end, so it needs no clamping.
pub const SAFE_OVERHANG: f32 = 0.45;

pub trait Grid: Copy {
    /// Below this magnitude, the nearest level is simply the nearest integer.
    const WHOLE_BELOW: f32 = 0.0;

    /// A level close to `t`. Searches call this many times, so it may miss near a boundary.
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S>;

    /// The same, for a `t` no larger than any start of a search.
    #[inline(always)]
    fn level_near<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        self.level::<S>(t)
    }

    /// The index of the nearest level, counted from the lowest.
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S>;

    /// The codes of `x` under `scale`.
    #[inline(always)]
    fn codes<S: Simd, const N: usize>(self, x: &[Floats<S>; N], scale: Floats<S>) -> [Words<S>; N] {
        let inverse = scale.inverse();
        let mut codes = [Words::<S>::splat(scale.token(), 0); N];
        for i in 0..N {
            codes[i] = self.code::<S>(x[i] * inverse);
        }
        codes
    }
}

/// The integers from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub struct Integers<const MIN: i32, const MAX: i32>;

impl<const MIN: i32, const MAX: i32> Grid for Integers<MIN, MAX> {
    const WHOLE_BELOW: f32 = if -MIN < MAX { -MIN } else { MAX } as f32 + SAFE_OVERHANG;

    #[inline(always)]
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        t.round_within(MIN as f32, MAX as f32)
    }

    #[inline(always)]
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S> {
        (self.level::<S>(t) - MIN as f32).low_byte()
    }
}

/// All the integers.
#[derive(Clone, Copy)]
pub struct Unbounded;

impl Grid for Unbounded {
    #[inline(always)]
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        t.round_ties_even()
    }

    #[inline(always)]
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S> {
        t.low_byte()
    }
}

/// Any `N` rising levels. A value on a boundary goes to the lower one.
#[derive(Clone, Copy)]
pub struct Codebook<const N: usize>(pub [f32; N]);

impl<const N: usize> Codebook<N> {
    #[inline(always)]
    fn is_above<S: Simd>(self, t: Floats<S>, level: usize) -> S::mask32s {
        t.simd_gt((self.0[level] + self.0[level + 1]) * 0.5)
    }

    /// As [`Grid::codes`], but with no inverse, whose rounding would move a tie under some scales.
    #[inline(always)]
    pub fn codes_by_distance<S: Simd, const M: usize>(self, x: &[Floats<S>; M], scale: Floats<S>) -> [Words<S>; M] {
        let mut codes = [Words::<S>::splat(scale.token(), 0); M];
        for level in 0..N - 1 {
            let boundary = scale * ((self.0[level] + self.0[level + 1]) * 0.5);
            for i in 0..M {
                codes[i] += flag::<S>(x[i].simd_gt(boundary) & scale.simd_gt(0.0), 1);
            }
        }
        codes
    }
}

impl<const N: usize> Grid for Codebook<N> {
    #[inline(always)]
    fn level<S: Simd>(self, t: Floats<S>) -> Floats<S> {
        // Each boundary passed flips the bits in which its two levels differ. Unlike blends, these
        // operations run on every vector port.
        let mut bits = Words::<S>::splat(t.token(), self.0[0].to_bits());
        for level in 0..N - 1 {
            bits ^= flag::<S>(self.is_above::<S>(t, level), self.0[level].to_bits() ^ self.0[level + 1].to_bits());
        }
        Floats::<S>::from_bits(bits)
    }

    #[inline(always)]
    fn code<S: Simd>(self, t: Floats<S>) -> Words<S> {
        let mut code = Words::<S>::splat(t.token(), 0);
        for level in 0..N - 1 {
            code += flag::<S>(self.is_above::<S>(t, level), 1);
        }
        code
    }
}

/// Makes `x` its magnitudes and returns where it was negative. A grid that is symmetric about zero
/// can then be searched with half its levels.
#[inline(always)]
pub fn take_signs<S: Simd, const N: usize>(x: &mut [Floats<S>; N]) -> [S::mask32s; N] {
    let mut negative = [S::mask32s::splat(x[0].token(), false); N];
    for i in 0..N {
        negative[i] = x[i].simd_lt(0.0);
        x[i] = x[i].abs();
    }
    negative
}

/// Turns codes for `half` magnitudes into codes for all the levels, the most negative first.
#[inline(always)]
pub fn mirror_codes<S: Simd>(codes: &mut [Words<S>], negative: &[S::mask32s], half: u32) {
    for (code, &negative) in codes.iter_mut().zip(negative) {
        *code = (*code + half) ^ flag::<S>(negative, 2 * half - 1);
    }
}

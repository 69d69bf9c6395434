//! The unnormalised Hadamard transform: symmetric, and applied twice it multiplies by the length.

use std::ops::{Add, Sub};

/// Transforms up to 128 floats, or vectors lane by lane; longer stages find no pairs. The order of the stages
/// fixes the rounding.
#[inline(always)]
pub fn transform<T: Copy + Add<Output = T> + Sub<Output = T>, const N: usize>(v: &mut [T; N]) {
    stage::<T, 1>(v);
    stage::<T, 2>(v);
    stage::<T, 4>(v);
    stage::<T, 8>(v);
    stage::<T, 16>(v);
    stage::<T, 32>(v);
    stage::<T, 64>(v);
}

/// Turns each pair `H` apart into its sum and difference.
#[inline(always)]
fn stage<T: Copy + Add<Output = T> + Sub<Output = T>, const H: usize>(v: &mut [T]) {
    for [low, high] in v.as_chunks_mut::<H>().0.as_chunks_mut::<2>().0 {
        for j in 0..H {
            (low[j], high[j]) = (low[j] + high[j], low[j] - high[j]);
        }
    }
}

/// Signs from a string of `+` and `-`; spaces are skipped.
pub const fn signs<const N: usize>(text: &str) -> [f32; N] {
    let mut signs = [0.0; N];
    let (mut read, mut written) = (0, 0);
    while read < text.len() {
        if text.as_bytes()[read] != b' ' {
            signs[written] = if text.as_bytes()[read] == b'+' { 1.0 } else { -1.0 };
            written += 1;
        }
        read += 1;
    }
    assert!(written == N);
    signs
}

/// The negated magnitudes in reverse order, then the magnitudes.
pub const fn mirrored<const N: usize>(magnitudes: &[f32]) -> [f32; N] {
    let mut levels = [0.0; N];
    let mut i = 0;
    while i < magnitudes.len() {
        (levels[magnitudes.len() - 1 - i], levels[N - magnitudes.len() + i]) = (-magnitudes[i], magnitudes[i]);
        i += 1;
    }
    levels
}

//! Seeded stand-ins for real weights.

use fastrand::Rng;

use super::measure::SquaredError;
use super::{Effort, Format};

/// Nearly normal values with a mean of 0. Integer arithmetic keeps them the same on every platform.
pub fn gaussian(rng: &mut Rng, count: usize, deviation: f32) -> Vec<f32> {
    // The sum of 12 uniform values has a variance of 1.
    let mut draw = || {
        let words = [rng.u64(..), rng.u64(..), rng.u64(..)];
        let quarters = |word: u64| (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48);
        words.into_iter().map(quarters).sum::<u64>() as f32 / 65535.0 - 6.0
    };
    (0..count).map(|_| draw() * deviation).collect()
}

/// A format's relative RMSE on Gaussian weights at the default effort, if it has a codec.
pub fn typical_error(format: &'static Format) -> Option<f64> {
    let weights = gaussian(&mut Rng::with_seed(1), 1 << 16, 0.02);
    let mut blocks = vec![0; format.bytes_for(weights.len())];
    let mut decoded = vec![0.0; weights.len()];
    format.encode(&weights, None, Effort::Normal, &mut blocks).ok()?;
    format.decode(&blocks, &mut decoded).ok()?;
    Some(SquaredError::between(&weights, &decoded).rel_rmse())
}

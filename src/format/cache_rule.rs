//! How runtimes encode keys and values into a cache.

/// `x` is a block, rotated if its format is, and `top` is its first value of the largest magnitude. Each value takes the
/// level nearest to `x / d`.
#[derive(Clone, Copy)]
pub enum CacheRule {
    /// Each value is rounded by itself.
    Float,
    /// `d = abs(top) / 127`.
    Magnitude,
    /// For so many levels from `-n / 2` up, `d = top / (-n / 2)`.
    Peak(u8),
    /// For so many levels from 0 up, `d = (max - min) / (n - 1)`, and `min` is taken off first.
    Range(u8),
    /// `d = top / levels[0]`. What is stored is `sum(x^3 level) / sum(x^2 level^2)`.
    Refitted(&'static [f32]),
    /// `d` is the root mean square.
    RootMeanSquare(&'static [f32]),
    /// `d` is the norm. What is stored is that over the norm of the levels, so that the block keeps its length.
    KeptNorm(&'static [f32]),
    /// No rule is known, so a block must be as near to its values as the encoder's is.
    AsEncoder,
}

//! The search for a scale alone: `x ~ scale * level`.

use fearless_simd::prelude::*;

use super::grid::{Grid, Unbounded};
use crate::format::simd::*;

/// The best scale so far for one group.
pub struct ScaleSearch<'a, S: Simd, const N: usize> {
    group: Group<'a, S, N>,
    /// The sum of `w * x^2`.
    energy: Floats<S>,
    error: Floats<S>,
    pub scale: Floats<S>,
}

impl<'a, S: Simd, const N: usize> ScaleSearch<'a, S, N> {
    #[inline(always)]
    pub fn new(group: Group<'a, S, N>) -> Self {
        let zero = splat(group.x[0].token(), 0.0);
        let mut energy = zero;
        for i in 0..N {
            energy += group.w[i] * group.x[i] * group.x[i];
        }
        Self { group, energy, error: zero + f32::INFINITY, scale: zero }
    }

    /// Tries the roundings that put `anchor`, such as the group's peak, at each of `starts`.
    #[inline(always)]
    pub fn try_starts(&mut self, grid: impl Grid, anchor: Floats<S>, starts: &[f32]) {
        let to_unit = anchor.inverse();
        for &start in starts {
            self.try_rounding(grid, to_unit * start);
        }
    }

    /// The same, with the group's peak as the anchor. Many starts then leave nothing to clamp.
    #[inline(always)]
    pub fn try_peak_at<G: Grid>(&mut self, grid: G, starts: &[f32]) {
        let to_unit = peak::<S>(self.group.x).inverse();
        for &start in starts {
            if start.abs() < G::WHOLE_BELOW {
                self.try_rounding(Unbounded, to_unit * start);
            } else {
                self.try_rounding(grid, to_unit * start);
            }
        }
    }

    /// How fast the error grows with the square of a change to the scale, while the levels stay.
    #[inline(always)]
    pub fn stiffness(&self) -> Floats<S> {
        let inverse = self.scale.inverse();
        (self.energy * inverse * inverse).min(1e8)
    }

    #[inline(always)]
    fn try_rounding(&mut self, grid: impl Grid, inverse: Floats<S>) {
        // Summing residuals `r` in place of levels `l = x * inverse - r` keeps the error exact to
        // many digits, where `energy - (sum wlx)^2 / sum wll` would cancel them for fine grids.
        let Group { x, w } = self.group;
        let mut wrr = splat(inverse.token(), 0.0);
        let mut wrx = wrr;
        // Four at a time keeps more work in flight, since finding a level is a long chain of dependencies.
        const { assert!(N.is_multiple_of(4)) };
        for (x, w) in x.as_chunks::<4>().0.iter().zip(w.as_chunks::<4>().0) {
            let mut residuals = *x;
            for r in &mut residuals {
                let t = *r * inverse;
                *r = t - grid.level_near::<S>(t);
            }
            for i in 0..4 {
                let wr = w[i] * residuals[i];
                wrr = wr.mul_add_precise(residuals[i], wrr);
                wrx = wr.mul_add_precise(x[i], wrx);
            }
        }
        let wlx = self.energy * inverse - wrx;
        let wll = (wlx - wrx) * inverse + wrr;

        // With (nearly) every level at zero there is nothing to fit to.
        let fits = wll.simd_gt(wrr * 1e-3 + 1e-20);
        let by_wll = wll.max(1e-20).recip();
        let error = fits.select((self.energy * wrr - wrx * wrx) * by_wll, self.energy);
        let scale = if fits.all_true() { wlx * by_wll } else { fits.select(wlx * by_wll, inverse.inverse()) };

        let better = error.simd_lt(self.error);
        self.error = better.select(error, self.error);
        self.scale = better.select(scale, self.scale);
    }
}

/// The best scale among the roundings that put `anchor` at each of `starts`.
#[inline(always)]
pub fn fit<S: Simd, const N: usize>(
    group: Group<S, N>,
    grid: impl Grid,
    anchor: Floats<S>,
    starts: &[f32],
) -> Floats<S> {
    let mut search = ScaleSearch::new(group);
    search.try_starts(grid, anchor, starts);
    search.scale
}

/// The weighted squared error of a group under exactly this scale.
#[inline(always)]
pub fn error_at<S: Simd, const N: usize>(group: Group<S, N>, grid: impl Grid, scale: Floats<S>) -> Floats<S> {
    const { assert!(N.is_multiple_of(4)) };
    let inverse = scale.inverse();
    let mut sum = splat(scale.token(), 0.0);
    for (x, w) in group.x.as_chunks::<4>().0.iter().zip(group.w.as_chunks::<4>().0) {
        let mut errors = *x;
        for error in &mut errors {
            *error = grid.level::<S>(*error * inverse).mul_add_precise(-scale, *error);
        }
        for i in 0..4 {
            sum = (w[i] * errors[i]).mul_add_precise(errors[i], sum);
        }
    }
    sum
}

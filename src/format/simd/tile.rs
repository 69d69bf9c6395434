//! A lane's worth of blocks, transposed so that position `i` of every block is one vector.

use fearless_simd::prelude::*;

use super::lanes::*;

/// Weights to encode, and how much the error in each counts.
pub struct Tile<S: Simd, const W: usize> {
    pub x: [Floats<S>; W],
    /// Valid after [`Tile::weigh`].
    w: [Floats<S>; W],
    has_importance: bool,
    /// Lanes in which a weight was clipped on loading.
    pub clipped: S::mask32s,
}

/// How a weight's own size bears on how much its error counts.
#[derive(Clone, Copy)]
pub enum Emphasis {
    /// It does not.
    None,
    /// By `sqrt(2 + x^2 / mean(x^2))`. This costs a little RMSE and gives a better model, since
    /// least squares would shrink the large weights.
    LargeWeights,
    /// Neither it nor the importance counts: a rotation spreads each column over the whole block.
    Rotated,
}

/// The weights under one scale.
#[derive(Clone, Copy)]
pub struct Group<'a, S: Simd, const N: usize> {
    pub x: &'a [Floats<S>; N],
    pub w: &'a [Floats<S>; N],
}

/// Relative to a block's most important column. It keeps every sum of `w` positive, so that a group
/// with no importance at all is fitted unweighted.
const LEAST_IMPORTANCE: f32 = 1e-6;

impl<S: Simd, const W: usize> Tile<S, W> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let clipped = S::mask32s::splat(simd, false);
        Self { x: [splat(simd, 0.0); W], w: [splat(simd, 1.0); W], has_importance: false, clipped }
    }

    #[inline(always)]
    pub fn simd(&self) -> S {
        self.x[0].token()
    }

    /// Loads up to a lane's worth of blocks. Spare lanes repeat the last.
    #[inline(always)]
    pub fn load(&mut self, blocks: &[[f32; W]], clip: f32) {
        let mut rows = [&blocks[0]; MAX_LANES];
        for lane in 0..lane_count::<S>() {
            rows[lane] = &blocks[lane.min(blocks.len() - 1)];
        }
        self.clipped = transpose::<S, W>(&rows, &mut self.x).simd_gt(clip);
        if self.clipped.any_true() {
            for x in &mut self.x {
                *x = x.max(-clip).min(clip);
            }
        }
    }

    /// Loads the importance of the columns under the tile that starts at `first_block`.
    #[inline(always)]
    pub fn load_importance(&mut self, columns: &[[f32; W]], first_block: usize) {
        let mut rows = [&columns[0]; MAX_LANES];
        let mut block = first_block % columns.len();
        for lane in 0..lane_count::<S>() {
            rows[lane] = &columns[block];
            block = if block + 1 == columns.len() { 0 } else { block + 1 };
        }
        let to_unit = transpose::<S, W>(&rows, &mut self.w).inverse_above(f32::MIN_POSITIVE);
        for w in &mut self.w {
            *w = *w * to_unit + LEAST_IMPORTANCE;
        }
        self.has_importance = true;
    }

    /// Settles how much each error counts. Call it once after loading, before any search.
    #[inline(always)]
    pub fn weigh(&mut self, emphasis: Emphasis) {
        match emphasis {
            Emphasis::Rotated if self.has_importance => self.w = [splat(self.simd(), 1.0); W],
            Emphasis::None | Emphasis::Rotated => {}
            Emphasis::LargeWeights => {
                let to_unit = root_mean_square::<S>(&self.x).inverse();
                for (w, &x) in self.w.iter_mut().zip(&self.x) {
                    let size = x * to_unit;
                    let emphasis = (size * size + 2.0).sqrt();
                    *w = if self.has_importance { *w * emphasis } else { emphasis };
                }
            }
        }
    }

    /// The `index`th run of `N` weights.
    #[inline(always)]
    pub fn group<const N: usize>(&self, index: usize) -> Group<'_, S, N> {
        Group { x: &self.x.as_chunks().0[index], w: &self.w.as_chunks().0[index] }
    }
}

/// Puts `rows[lane][i]` in lane `lane` of `out[i]`, and returns each lane's largest magnitude.
#[inline(always)]
fn transpose<S: Simd, const W: usize>(rows: &[&[f32; W]; MAX_LANES], out: &mut [Floats<S>; W]) -> Floats<S> {
    let simd = out[0].token();
    let lanes = lane_count::<S>();
    let mut largest = splat(simd, 0.0);
    for square in 0..W / lanes {
        let columns = square * lanes..(square + 1) * lanes;
        let mut vectors = [splat(simd, 0.0); MAX_LANES];
        for lane in 0..lanes {
            vectors[lane] = Floats::<S>::from_slice(simd, &rows[lane][columns.clone()]);
        }
        // log2(lanes) perfect shuffles transpose a square.
        for _ in 0..lanes.ilog2() {
            let before = vectors;
            for i in 0..lanes / 2 {
                (vectors[2 * i], vectors[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
            }
        }
        largest = largest.max(largest_magnitude::<S>(&vectors[..lanes]));
        out[columns].copy_from_slice(&vectors[..lanes]);
    }
    largest
}

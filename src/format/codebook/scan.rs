//! The exact search of a whole codebook.
//!
//! At a given scale, a point's cost is a sum over its coordinates, and so the cost of its low half plus that of its high
//! half. There are at most 81 different halves. With a table of each, a point takes one load and one minimum.

use fearless_simd::prelude::*;

/// Of three levels in four coordinates. Eight levels in two give 64.
const HALVES: usize = 81;
const MAX_BUNDLES: usize = 600;

/// Points of eight coordinates with three levels, or of four with eight. An entry has each coordinate's level in two
/// bits or four, the first in the lowest.
pub struct Codebook {
    pub coordinates: usize,
    pub(super) entries: &'static [u16],
    bundles: [Bundle; MAX_BUNDLES],
    bundle_count: usize,
    /// For each byte of an entry, its number among the halves.
    numbers: [u8; 256],
    /// By the numbers of a point's high half and its low one.
    indices: [[u16; HALVES]; HALVES],
}

/// Points that share their high half. Their number is fixed, so that the scan has no branch to mispredict.
#[derive(Clone, Copy)]
struct Bundle {
    high: u8,
    lows: [u8; 4],
}

impl Codebook {
    /// `entries` must be rising.
    pub const fn new(entries: &'static [u16], coordinates: usize) -> Self {
        let (radix, bits) = (radix(coordinates), 16 / coordinates);
        let mut numbers = [0; 256];
        let mut byte = 0;
        while byte < 256 {
            let (mut number, mut shift) = (0, 8);
            while shift > 0 {
                shift -= bits;
                number = number * radix + (byte >> shift) % (1 << bits);
            }
            numbers[byte] = number as u8;
            byte += 1;
        }

        let mut bundles = [Bundle { high: u8::MAX, lows: [0; 4] }; MAX_BUNDLES];
        let mut indices = [[0; HALVES]; HALVES];
        let (mut index, mut bundle_count, mut filled) = (0, 0, 4);
        while index < entries.len() {
            let (high, low) = (numbers[entries[index] as usize >> 8], numbers[entries[index] as usize & 255]);
            indices[high as usize][low as usize] = index as u16;
            if filled == 4 || bundles[bundle_count - 1].high != high {
                bundles[bundle_count] = Bundle { high, lows: [low; 4] };
                (bundle_count, filled) = (bundle_count + 1, 0);
            }
            bundles[bundle_count - 1].lows[filled] = low;
            (index, filled) = (index + 1, filled + 1);
        }
        Self { coordinates, entries, bundles, bundle_count, numbers, indices }
    }

    #[inline(always)]
    pub fn index_of(&self, entry: u32) -> u32 {
        let [low, high, ..] = entry.to_le_bytes();
        self.indices[usize::from(self.numbers[usize::from(high)])][usize::from(self.numbers[usize::from(low)])].into()
    }
}

/// The number of levels that a coordinate has.
pub const fn radix(coordinates: usize) -> usize {
    if coordinates == 8 { 3 } else { 8 }
}

/// What each coordinate costs at each level, at `coordinate * radix + level`.
pub type Costs<V> = [V; 32];

/// A cost for each lane.
pub trait Cost<S: Simd>: Copy {
    fn plus(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
}

/// Four costs in each lane, which stop at 255.
#[derive(Clone, Copy)]
pub struct Coarse<S: Simd>(pub S::u8s);
/// A cost in the upper half of each lane, above the entry that has it.
#[derive(Clone, Copy)]
pub struct Fine<S: Simd>(pub S::u32s);

impl<S: Simd> Cost<S> for Coarse<S> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
    #[inline(always)]
    fn least(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }
}

impl<S: Simd> Cost<S> for Fine<S> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
    #[inline(always)]
    fn least(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }
}

/// Working memory. The tables are as long as a byte can count, so that no index needs checking.
pub struct Scanner<V> {
    low: [V; 256],
    high: [V; 256],
}

impl<V: Copy> Scanner<V> {
    #[inline(always)]
    pub fn new(any: V) -> Self {
        Self { low: [any; 256], high: [any; 256] }
    }

    /// The least cost of any point.
    #[inline(always)]
    pub fn least<S: Simd, const P: usize>(&mut self, book: &Codebook, costs: &Costs<V>) -> V
    where
        V: Cost<S>,
    {
        fill_half::<S, V, P>(&costs[..P / 2 * radix(P)], &mut self.low);
        fill_half::<S, V, P>(&costs[P / 2 * radix(P)..], &mut self.high);
        let mut best = self.cheapest_in(&book.bundles[0]);
        for bundle in &book.bundles[1..book.bundle_count] {
            best = best.least(self.cheapest_in(bundle));
        }
        best
    }

    #[inline(always)]
    fn cheapest_in<S: Simd>(&self, Bundle { high, lows: [a, b, c, d] }: &Bundle) -> V
    where
        V: Cost<S>,
    {
        let first = self.low[usize::from(*a)].least(self.low[usize::from(*b)]);
        let second = self.low[usize::from(*c)].least(self.low[usize::from(*d)]);
        first.least(second).plus(self.high[usize::from(*high)])
    }
}

#[inline(always)]
fn fill_half<S: Simd, V: Cost<S>, const P: usize>(costs: &[V], table: &mut [V; 256]) {
    let mut quarters = [[costs[0]; 9]; 2];
    let count = if P == 8 { 9 } else { 8 };
    for k in 0..2 {
        for i in 0..count {
            quarters[k][i] =
                if P == 8 { costs[6 * k + i % 3].plus(costs[6 * k + 3 + i / 3]) } else { costs[8 * k + i] };
        }
    }
    for high in 0..count {
        for low in 0..count {
            table[high * count + low] = quarters[0][low].plus(quarters[1][high]);
        }
    }
}

//! What a format implements to be multiplied by in integers, and the loops that run it over rows.
//!
//! The loops are provided methods for the reason that [`crate::format::codec`] gives.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::matvec::{RowSum, WithInputs};
use super::span::{Sink, Span, Store};
use crate::format::simd::instructions::prefetch;
use crate::format::simd::with_simd;

/// How far ahead of the block in hand memory is asked for. A CPU's own prefetching stops at each page.
const PREFETCH_BYTES: usize = 2048;

/// How one format is multiplied by.
#[derive(Clone, Copy)]
pub struct Product {
    pub(super) unpack_row: fn(Level, &[u8], &mut [Span]),
    matvec: fn(Level, &[u8], &[Span], &mut [f32]),
    pub(super) row_bytes: fn(usize) -> usize,
    pub(super) group: usize,
    pub(super) bits: u32,
    pub(super) factor: f32,
    pub(super) is_in_columns: bool,
    /// Inputs are rounded in blocks of so many.
    pub(super) input_block: usize,
}

impl Product {
    /// At the speed of memory. `blocks` is a row for each of `out`, and `inputs` is one token's.
    pub fn matvec(&self, level: Level, blocks: &[u8], inputs: &[Span], out: &mut [f32]) {
        (self.matvec)(level, blocks, inputs, out);
    }
}

/// For a block of `B` bytes and `W` weights. A rotated format gives them in its own domain.
pub trait Unpack<const W: usize, const B: usize> {
    /// So many weights share a scale: 16, or 32 for any multiple of that.
    const GROUP: usize = 32;
    /// Those of a code. Only one of 8 may be negative.
    const BITS: u32;
    /// What every weight is multiplied by besides. It goes into the inputs' scales.
    const FACTOR: f32 = 1.0;
    /// Whether a run comes in the order that [`super::bytes::bit_pairs`] gives. The inputs are then put in that order too.
    const IS_IN_COLUMNS: bool = false;

    const PRODUCT: Product = Product {
        unpack_row: Self::unpack_row,
        matvec: Self::matvec,
        row_bytes: |columns| columns / W * B,
        group: Self::GROUP,
        bits: Self::BITS,
        factor: Self::FACTOR,
        is_in_columns: Self::IS_IN_COLUMNS,
        input_block: if W == 256 { 256 } else { 32 },
    };

    fn unpack<S: Simd>(simd: S, block: &[u8; B], out: &mut impl Sink<S>);

    /// What the row leaves of its last span stays as it was.
    fn unpack_row(level: Level, row: &[u8], spans: &mut [Span]) {
        with_simd!(level, simd => for (blocks, span) in row.as_chunks().0.chunks(Span::VALUES / W).zip(spans) {
            for (index, block) in blocks.iter().enumerate() {
                Self::unpack(simd, block, &mut Store(span, index * W / 32));
            }
        });
    }

    fn matvec(level: Level, rows: &[u8], inputs: &[Span], out: &mut [f32]) {
        let row_bytes = rows.len() / out.len();
        with_simd!(level, simd => for (row, out) in rows.chunks_exact(row_bytes).zip(out) {
            let (mut sum, mut spans) = (RowSum::new(simd, Self::BITS), inputs.iter());
            let each = Span::VALUES / W;
            let whole_spans = row.as_chunks::<B>().0.chunks_exact(each);
            let rest = whole_spans.remainder();
            for (blocks, inputs) in whole_spans.zip(&mut spans) {
                for line in 0..(each * B).div_ceil(64) {
                    prefetch(simd, blocks.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES + 64 * line));
                }
                for index in 0..each {
                    Self::unpack(simd, &blocks[index], &mut WithInputs { sum: &mut sum, inputs, first_run: index * W / 32 });
                }
            }
            if each > 1 && let Some(inputs) = spans.next() {
                for (index, block) in rest.iter().enumerate() {
                    Self::unpack(simd, block, &mut WithInputs { sum: &mut sum, inputs, first_run: index * W / 32 });
                }
            }
            *out = sum.total();
        });
    }
}

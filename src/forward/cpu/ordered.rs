//! Products whose sums run in one fixed order, with no fused multiply-add, so that their bits are the same on every CPU
//! and thread count. Each SIMD lane is a token.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use rayon::prelude::*;

use super::activations::Activations;
use super::kernels::{Attention, lanewise, softmax};
use crate::arch::Linear;
use crate::error::Result;
use crate::format::simd::{self, with_simd};
use crate::model::reader::Reader;

const LANES: usize = 16;
/// Rows whose sums stay in registers, and rows that a thread decodes at a time.
const TILE_ROWS: usize = 4;
const BAND_ROWS: usize = 32;
/// So many columns of a panel stay in the L1 cache while a band's rows pass them.
const STRIP_COLUMNS: usize = 256;

/// One value of each of 16 tokens, in a cache line of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes([f32; LANES]);

pub fn add_product(linear: &Linear, inputs: &Activations, scale: f32, sums: &mut Activations) -> Result<()> {
    let columns = linear.inputs();
    let mut panels = vec![Lanes::default(); inputs.tokens.div_ceil(LANES) * columns];
    panels.par_chunks_mut(columns).enumerate().for_each(|(index, panel)| {
        for (lane, token) in (index * LANES..inputs.tokens).take(LANES).enumerate() {
            panel.iter_mut().zip(inputs.token(token)).for_each(|(Lanes(lanes), value)| lanes[lane] = *value);
        }
    });
    let bands = sums.matrix.view_mut().par_row_chunks_mut(BAND_ROWS).enumerate();
    bands.try_for_each_init(Reader::default, |reader, (band, mut sums)| {
        let first = linear.rows.start + band * BAND_ROWS;
        let weights = reader
            .decode_finite(&linear.weight, &((first * columns) as u64..((first + sums.nrows()) * columns) as u64))?;
        let mut products = vec![[Lanes::default(); BAND_ROWS]; panels.len() / columns];
        with_simd!(simd::level(), simd => multiply_band(simd, weights, columns, &panels, &mut products));
        for (token, sums) in sums.as_mut().col_iter_mut().enumerate() {
            let products = &products[token / LANES];
            sums.iter_mut().zip(products).for_each(|(sum, Lanes(lanes))| *sum += scale * lanes[token % LANES]);
        }
        Ok(())
    })
}

#[inline(always)]
fn multiply_band<S: Simd>(
    simd: S,
    weights: &[f32],
    columns: usize,
    panels: &[Lanes],
    products: &mut [[Lanes; BAND_ROWS]],
) {
    let rows = weights.len() / columns;
    for start in (0..columns).step_by(STRIP_COLUMNS) {
        let width = STRIP_COLUMNS.min(columns - start);
        for (panel, products) in panels.chunks(columns).zip(&mut *products) {
            let strip = &panel[start..][..width];
            for (tile, products) in
                products.as_chunks_mut::<TILE_ROWS>().0.iter_mut().enumerate().take(rows.div_ceil(TILE_ROWS))
            {
                let (mut sums, mut tile_rows) = ([f32x16::splat(simd, 0.0); TILE_ROWS], [&weights[..width]; TILE_ROWS]);
                for r in 0..TILE_ROWS {
                    sums[r] = f32x16::load_array_ref(simd, &products[r].0);
                    // Rows past the end repeat the last, and are not used.
                    tile_rows[r] = &weights[(tile * TILE_ROWS + r).min(rows - 1) * columns + start..][..width];
                }
                for k in 0..width {
                    let values = f32x16::load_array_ref(simd, &strip[k].0);
                    for r in 0..TILE_ROWS {
                        sums[r] += values * tile_rows[r][k];
                    }
                }
                for r in 0..TILE_ROWS {
                    products[r].0 = sums[r].into();
                }
            }
        }
    }
}

/// Attention for one token, over the keys that are `seen`.
pub fn attend(
    attention: &Attention<'_>,
    [queries, keys, values]: [&Activations; 3],
    seen: std::ops::Range<usize>,
    token: usize,
    mixed: &mut [f32],
) {
    let (heads, mut scores) = (attention.heads, vec![0.0; seen.len()]);
    let mut products = vec![0.0; heads.width];
    mixed.fill(0.0);
    with_simd!(simd::level(), _ => {
        for (head, (query, mixed)) in queries.token(token).chunks(heads.width).zip(mixed.chunks_mut(attention.value_width)).enumerate() {
            let shared = attention.key_head(head);
            for (past, score) in seen.clone().zip(&mut scores) {
                for ((product, query), key) in products.iter_mut().zip(query).zip(&keys.token(past)[shared * heads.width..]) {
                    *product = query * key;
                }
                *score = attention.scoring.scale * lanewise(&products, 0.0, |sum, product| sum + product);
            }
            softmax(&mut scores, attention.sinks.get(head).copied());
            for (past, score) in seen.clone().zip(&scores) {
                for (mixed, value) in mixed.iter_mut().zip(&values.token(past)[shared * attention.value_width..]) {
                    *mixed += score * value;
                }
            }
        }
    });
}

//! Rows times many tokens, at the speed of the CPU's multipliers. A lane is a row.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::span::Span;
use super::unpack::Product;
use crate::format::simd::instructions::{add_quad_products, pair_products};
use crate::format::simd::{Floats, lane_count, with_simd};

/// The rows that are multiplied together: two of the widest vectors.
pub const PANEL_ROWS: usize = 32;

/// A span of each of a panel's rows, turned so that the rows lie side by side.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Turned {
    quads: [[[u8; 4]; PANEL_ROWS]; 64],
    scales: [[f32; PANEL_ROWS]; 16],
    /// Negated.
    offsets: [[f32; PANEL_ROWS]; 16],
}

impl Product {
    /// Whether [`Product::matmul`] does. Elsewhere, an instruction multiplies no more bytes than floats.
    pub fn beats_floats(level: Level) -> bool {
        with_simd!(level, simd => lanes_of(simd) >= 8)
    }

    /// `blocks` is up to [`PANEL_ROWS`] rows, and `inputs` has a row's spans for each token. `out` gets each token's products.
    pub fn matmul(
        &self,
        level: Level,
        (blocks, columns): (&[u8], usize),
        inputs: &[Span],
        out: &mut [[f32; PANEL_ROWS]],
    ) {
        with_simd!(level, simd => {
            // AVX-512 takes codes that are unsigned, however large.
            let centre = if self.bits == 8 && lanes_of(simd) == 16 { 128 } else { 0 };
            let panel = &self.panel(level, (blocks, columns), centre);
            match (self.group, self.bits) {
                (16, ..=4) => multiply::<_, 16, 4>(simd, panel, inputs, out),
                (16, _) => multiply::<_, 16, 6>(simd, panel, inputs, out),
                (_, ..=4) => multiply::<_, 32, 4>(simd, panel, inputs, out),
                (_, 5) => multiply::<_, 32, 5>(simd, panel, inputs, out),
                (_, _) => multiply::<_, 32, 8>(simd, panel, inputs, out),
            }
        });
    }

    /// `centre` is added to every code.
    fn panel(&self, level: Level, (blocks, columns): (&[u8], usize), centre: u8) -> Vec<Turned> {
        let (width, row_bytes, zeros) =
            (columns.div_ceil(Span::VALUES), (self.row_bytes)(columns), [[0.0; PANEL_ROWS]; 16]);
        let mut panel = vec![Turned { quads: [[[0; 4]; PANEL_ROWS]; 64], scales: zeros, offsets: zeros }; width];
        let mut spans = vec![Span::ZERO; width];
        for (row, blocks) in blocks.chunks(row_bytes).enumerate().take(PANEL_ROWS) {
            (self.unpack_row)(level, blocks, &mut spans);
            for (span, turned) in spans.iter().zip(&mut panel) {
                for (quad, turned) in span.codes.as_flattened().as_chunks::<4>().0.iter().zip(&mut turned.quads) {
                    turned[row] = (u32::from_ne_bytes(*quad) ^ u32::from_ne_bytes([centre; 4])).to_ne_bytes();
                }
                for group in 0..16 {
                    turned.scales[group][row] = span.scales[group];
                    turned.offsets[group][row] = -(span.offsets[group] + f32::from(centre) * span.scales[group]);
                }
            }
        }
        panel
    }
}

#[inline(always)]
fn lanes_of<S: Simd>(_: S) -> usize {
    lane_count::<S>()
}

/// As many tokens go together as leave their sums in registers.
#[inline(always)]
fn multiply<S: Simd, const GROUP: usize, const BITS: u32>(
    simd: S,
    panel: &[Turned],
    inputs: &[Span],
    out: &mut [[f32; PANEL_ROWS]],
) {
    if lane_count::<S>() == 16 {
        in_tiles::<S, GROUP, BITS, 6>(simd, panel, inputs, out);
    } else {
        in_tiles::<S, GROUP, BITS, 4>(simd, panel, inputs, out);
    }
}

#[inline(always)]
fn in_tiles<S: Simd, const GROUP: usize, const BITS: u32, const TOKENS: usize>(
    simd: S,
    panel: &[Turned],
    inputs: &[Span],
    out: &mut [[f32; PANEL_ROWS]],
) {
    let (width, lanes) = (panel.len(), lane_count::<S>());
    for (inputs, out) in inputs.chunks(TOKENS * width).zip(out.chunks_mut(TOKENS)) {
        // Tokens past the end repeat the last, and are not used.
        let mut tokens = [&inputs[..width]; TOKENS];
        for token in 0..TOKENS {
            tokens[token] = &inputs[token.min(out.len() - 1) * width..][..width];
        }
        for first in (0..PANEL_ROWS).step_by(2 * lanes) {
            let totals = tile::<S, GROUP, BITS, TOKENS>(simd, panel, first, &tokens);
            for (totals, out) in totals.iter().zip(&mut *out) {
                totals[0].store_slice(&mut out[first..][..lanes]);
                totals[1].store_slice(&mut out[first + lanes..][..lanes]);
            }
        }
    }
}

/// For two vectors of rows, from `first` on.
#[inline(always)]
fn tile<S: Simd, const GROUP: usize, const BITS: u32, const TOKENS: usize>(
    simd: S,
    panel: &[Turned],
    first: usize,
    tokens: &[&[Span]; TOKENS],
) -> [[Floats<S>; 2]; TOKENS] {
    let lanes = lane_count::<S>();
    let mut totals = [[Floats::<S>::splat(simd, 0.0); 2]; TOKENS];
    for (index, turned) in panel.iter().enumerate() {
        for group in (0..16).step_by(GROUP / 16) {
            let mut dots = [[S::i32s::splat(simd, 0); 2]; TOKENS];
            // The products of so many quads can be added up in 16 bits.
            let together = (GROUP / 4).min(1 << 7u32.saturating_sub(BITS));
            for start in (4 * group..4 * group + GROUP / 4).step_by(together) {
                let mut pairs = [[S::i16s::splat(simd, 0); 2]; TOKENS];
                for quad in start..start + together {
                    let rows = &turned.quads[quad % 64].as_flattened()[4 * first..][..8 * lanes];
                    for token in 0..TOKENS {
                        let inputs =
                            u32::from_ne_bytes(tokens[token][index].codes.as_flattened().as_chunks().0[quad % 64]);
                        let inputs: S::u8s = S::u32s::splat(simd, inputs).bitcast();
                        for half in 0..2 {
                            let codes = S::u8s::from_slice(simd, &rows[4 * lanes * half..][..4 * lanes]);
                            match add_quad_products::<S>(dots[token][half], codes, inputs) {
                                Some(added) => dots[token][half] = added,
                                None => pairs[token][half] += pair_products::<S, _>(codes, inputs, BITS == 8),
                            }
                        }
                    }
                }
                for token in 0..TOKENS {
                    for half in 0..2 {
                        dots[token][half] += pairs[token][half].pairwise_widening_add();
                    }
                }
            }
            for half in 0..2 {
                let scales = Floats::<S>::from_slice(simd, &turned.scales[group][first + half * lanes..][..lanes]);
                let offsets = Floats::<S>::from_slice(simd, &turned.offsets[group][first + half * lanes..][..lanes]);
                for token in 0..TOKENS {
                    let (inputs, dots) = (&tokens[token][index], dots[token][half].to_float::<Floats<S>>());
                    let total = dots.mul_add(scales * inputs.scales[group], totals[token][half]);
                    totals[token][half] = offsets.mul_add(inputs.offsets[group], total);
                }
            }
        }
    }
    totals
}

//! A matrix of a model times a batch. Quantized blocks are multiplied by as they lie; others are decoded as they are needed.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::activations::Activations;
use crate::arch::Linear;
use crate::error::Result;
use crate::format::product::{PANEL_ROWS, Product, Span};
use crate::format::simd;
use crate::model::LoadedTensor;

/// With no more tokens than this, it does not pay to lay the weights out for a product of matrices.
pub const FEW_TOKENS: usize = 12;
const FEW_TOKENS_IN_FLOATS: usize = 4;
/// How much of a matrix is held as floats at once, and how much of that a thread decodes at a time.
const SLAB_WEIGHTS: usize = 1 << 24;
pub const PIECE_WEIGHTS: usize = 1 << 18;
/// For a few tokens: what a thread takes at a time, and how much of that it holds as floats.
const BAND_WEIGHTS: usize = 1 << 18;
const CACHED_WEIGHTS: usize = 1 << 13;

/// It adds `scale` times the products to some sums.
pub struct Multiplication<'a> {
    pub linear: &'a Linear,
    pub weights: &'a LoadedTensor,
    pub inputs: &'a Activations,
    pub scale: f32,
}

impl Multiplication<'_> {
    pub fn in_floats(&self, slab: &mut Vec<f32>, sums: &mut Activations) -> Result<()> {
        if self.inputs.tokens <= FEW_TOKENS_IN_FLOATS {
            return self.in_cached_floats(sums);
        }
        let (columns, rows) = (self.linear.inputs(), self.linear.outputs());
        let slab_rows = (SLAB_WEIGHTS / columns).max(1);
        for first in (0..rows).step_by(slab_rows) {
            let count = slab_rows.min(rows - first);
            if slab.len() < count * columns {
                slab.resize(count * columns, 0.0);
            }
            let slab = &mut slab[..count * columns];
            slab.par_chunks_mut(PIECE_WEIGHTS).enumerate().try_for_each_init(Vec::new, |buffer, (index, piece)| {
                self.weights.decode(self.start_of(first) + (index * PIECE_WEIGHTS) as u64, piece, buffer).map(drop)
            })?;
            let (part, weights) =
                (sums.matrix.view_mut().subrows_mut(first, count), MatRef::from_row_major_slice(slab, count, columns));
            matmul(part, Accum::Add, weights, self.inputs.matrix.view(), self.scale, Par::rayon(0));
        }
        Ok(())
    }

    /// The floats never leave the CPU's cache.
    fn in_cached_floats(&self, sums: &mut Activations) -> Result<()> {
        let columns = self.linear.inputs();
        let (band_rows, at_once) = (BAND_WEIGHTS.div_ceil(columns), CACHED_WEIGHTS.div_ceil(columns));
        let bands = sums.matrix.view_mut().par_row_chunks_mut(band_rows).enumerate();
        bands.try_for_each_init(<(Vec<f32>, Vec<u8>)>::default, |(floats, buffer), (band, mut sums)| {
            for first in (0..sums.nrows()).step_by(at_once) {
                floats.resize(at_once.min(sums.nrows() - first) * columns, 0.0);
                self.weights.decode(self.start_of(band * band_rows + first), floats, buffer)?;
                for (row, weights) in (first..).zip(floats.chunks(columns)) {
                    for token in 0..self.inputs.tokens {
                        sums[(row, token)] += self.scale * super::kernels::dot(weights, self.inputs.token(token));
                    }
                }
            }
            Ok(())
        })
    }

    /// The inputs are rounded on the way, in a rotated format's own domain.
    pub fn in_integers(&self, product: Product, sums: &mut Activations) -> Result<()> {
        let (format, level, columns, tokens) =
            (self.linear.weight.format(), simd::level(), self.linear.inputs(), self.inputs.tokens);
        let width = columns.div_ceil(Span::VALUES);
        let mut rounded = vec![Span::ZERO; tokens * width];
        rounded.par_chunks_mut(width).enumerate().for_each(|(token, spans)| {
            product.round(level, &format.to_code_domain(self.inputs.token(token)), spans);
        });

        let band_rows = if tokens <= FEW_TOKENS { BAND_WEIGHTS.div_ceil(columns) } else { PANEL_ROWS };
        let bands = sums.matrix.view_mut().par_row_chunks_mut(band_rows).enumerate();
        bands.try_for_each_init(<(Vec<u8>, Vec<f32>)>::default, |(buffer, products), (band, sums)| {
            let (start, rows) = (self.start_of(band * band_rows), sums.nrows());
            let blocks = self.weights.blocks(&(start..start + (rows * columns) as u64), buffer)?;
            let each = if tokens <= FEW_TOKENS { rows } else { PANEL_ROWS };
            products.resize(tokens * each, 0.0);
            if tokens <= FEW_TOKENS {
                let by_token = rounded.chunks(width).zip(products.chunks_mut(rows));
                by_token.for_each(|(inputs, products)| product.matvec(level, blocks, inputs, products));
            } else {
                product.matmul(level, (blocks, columns), &rounded, products.as_chunks_mut().0);
            }
            // A weight that is not finite makes its row's product so for every token. Decoding names it.
            if products.iter().take(rows).any(|product| !product.is_finite()) {
                self.weights.decode(start, &mut vec![0.0; rows * columns], buffer)?;
            }
            self.add(products.chunks(each), sums);
            Ok(())
        })
    }

    fn add<'p>(&self, by_token: impl Iterator<Item = &'p [f32]>, sums: MatMut<'_, f32>) {
        for (sums, products) in sums.col_iter_mut().zip(by_token) {
            let sums = sums.try_as_col_major_mut().expect("a token's values lie together").as_slice_mut();
            sums.iter_mut().zip(products).for_each(|(sum, product)| *sum += self.scale * product);
        }
    }

    /// The tensor's weight that one of the matrix's rows starts with.
    fn start_of(&self, row: usize) -> u64 {
        (self.linear.rows.start + row) as u64 * self.linear.inputs() as u64
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::format::measure::SquaredError;
    use crate::format::registry::*;
    use crate::format::sample::gaussian;
    use crate::format::{Effort, Format};
    use crate::forward::Backend;
    use crate::forward::cpu::{Cpu, Products};
    use crate::model::Tensor;

    const COLUMNS: usize = 768;

    /// Rows 3 to 700 of a matrix, whose first block's bytes have been through `edit`.
    fn matrix(format: &'static Format, edit: impl Fn(&mut [u8])) -> Linear {
        let (weights, mut blocks) =
            (gaussian(&mut Rng::with_seed(1), 701 * COLUMNS, 0.1), vec![0; format.bytes_for(701 * COLUMNS)]);
        format.encode(&weights, None, Effort::Fast, &mut blocks).unwrap();
        edit(&mut blocks[format.bytes_for(3 * COLUMNS)..]);
        let weight = Tensor::of_blocks("up", &[COLUMNS as u64, 701], format, blocks);
        Linear { weight, scale: None, bias: None, rows: 3..700, matrices: 1 }
    }

    fn outputs(products: Products, linear: &Linear, tokens: usize) -> Result<Vec<f32>> {
        let (cpu, inputs) = (Cpu::with(products), gaussian(&mut Rng::with_seed(2), tokens * COLUMNS, 1.0));
        cpu.to_vec(&cpu.linear(linear, &cpu.upload(MatRef::from_column_major_slice(&inputs, COLUMNS, tokens)), 0.5)?)
    }

    #[test]
    fn integers_give_what_floats_do() {
        for format in [&Q4_K, &Q5_0, &Q4_POLAR, &TURBO3, &MXFP4] {
            for tokens in [1, FEW_TOKENS, FEW_TOKENS + 1] {
                let linear = &matrix(format, |_| {});
                let want = outputs(Products::OfRoundedInputs, linear, tokens).unwrap();
                let [measuring, generating] = [Products::InIntegers, Products::AllInIntegers].map(|products| {
                    SquaredError::between(&want, &outputs(products, linear, tokens).unwrap()).rel_rmse()
                });
                // Inputs that are rounded in another domain are about half a percent off, on each side.
                let limit = if format.rotate_input.is_some() { 0.015 } else { 1e-5 };
                assert!(measuring < 1e-5 && generating < limit, "{format}, {tokens}: {measuring} and {generating}");
            }
        }
    }

    #[test]
    fn a_weight_that_is_not_finite_is_named() {
        let linear = matrix(&Q4_K, |block| block[..2].copy_from_slice(&half::f16::INFINITY.to_le_bytes()));
        for tokens in [1, FEW_TOKENS + 1] {
            let [in_floats, in_integers] = [Products::InFloats, Products::InIntegers]
                .map(|products| outputs(products, &linear, tokens).unwrap_err().to_string());
            assert_eq!(in_integers, in_floats);
        }
    }
}

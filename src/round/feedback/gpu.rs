//! Choosing codes on a GPU. A kernel rounds a strip of columns, and a product then passes its errors on to all that are left.

use faer::MatRef;
use rayon::prelude::*;

use super::{ErrorFeedback, LdlFactor, Recoder};
use crate::calibrate::Cholesky;
use crate::error::Result;
use crate::format::codebook::{BLOCK, RUN, Scheme, Signing};
use crate::format::scalar_grid::{GROUP, ScalarGrid};
use crate::format::{CodecError, Format};
use crate::forward::cpu::Matrix;
use crate::forward::{Backend, GpuBackend, GpuMatrix, Place, Shaped, TrainingBackend};
use crate::gpu::workspace::kernels::RoundStrip;

/// With three fits, their terms as floats are within the binding that every adapter has.
const WEIGHTS_AT_ONCE: usize = 8 << 20;
/// What a thread unpacks or packs at a time.
const BAND_ROWS: usize = 8;

pub struct Loaded {
    /// The kernel's `columns`.
    columns: GpuMatrix,
    strips: Vec<Strip>,
}

struct Strip {
    start: usize,
    coefficients: GpuMatrix,
    /// The rows of `L` to the left of the strip's square.
    beside: GpuMatrix,
}

/// What a format's codes stand for.
enum Codes {
    Scalars(ScalarGrid),
    Points(&'static Scheme),
}

impl Recoder for GpuBackend {
    type Loaded = Loaded;

    fn load(&self, factor: &LdlFactor, cholesky: Cholesky<GpuMatrix>) -> Loaded {
        let column = |i: usize| [f32::from_bits(factor.order[i] as u32), factor.pivots[i], factor.cost_in_run(i)];
        let columns = Vec::from_iter((0..factor.order.len()).flat_map(column));
        let mut strips = Vec::new();
        for (strip, square) in cholesky.strips.iter().zip(&factor.squares) {
            let (start, width) = (strip.columns.start, strip.columns.len());
            let mut coefficients = Matrix::zeros(width, width);
            coefficients.view_mut().copy_from_triangular_upper(square.view().transpose());
            strips.push(Strip {
                start,
                coefficients: self.upload(coefficients.view()),
                beside: self.zeros(width, start),
            });
        }
        for (index, earlier) in cholesky.strips.into_iter().enumerate() {
            for Strip { start, beside, .. } in &mut strips[index + 1..] {
                let first = *start - earlier.columns.end;
                self.copy_to(earlier.below.some_rows(first..first + beside.rows()), beside, (0, earlier.columns.start));
            }
        }
        Loaded { columns: self.upload(MatRef::from_column_major_slice(&columns, columns.len(), 1)), strips }
    }

    fn rows_at_once(&self, length: usize) -> usize {
        (WEIGHTS_AT_ONCE / length).max(1)
    }

    fn recode(
        &self,
        feedback: &ErrorFeedback<Self>,
        format: &'static Format,
        weights: &[f32],
        blocks: &mut [u8],
    ) -> Result<Vec<f32>> {
        let (order, codes) = (&feedback.factor.order, Codes::of(format)?);
        let (length, row_bytes) = (order.len(), format.bytes_for(order.len()));
        let (lines, rows, levels) = (blocks.len() / row_bytes, weights.len() / length, codes.levels());
        let scales = blocks.par_chunks(BAND_ROWS * row_bytes).map(|blocks| codes.scales(blocks));
        let scales = scales.collect::<Result<Vec<_>, _>>()?.concat();
        let upload = |values: &[f32], columns| {
            self.upload(MatRef::from_column_major_slice(values, values.len() / columns, columns))
        };
        let (weights, scales, on_gpu) =
            (upload(weights, rows), upload(scales.as_flattened(), lines), upload(&levels, 1));

        let line_words = length / 4 + 1;
        let (mut compensation, results) = (self.zeros(length, lines), self.zeros(line_words, lines));
        let (kind, coordinates) = codes.kind();
        for Strip { start, coefficients, beside } in feedback.loaded.strips.iter().rev() {
            let errors = GpuMatrix::new(&self.workspace, beside.rows(), lines);
            self.workspace.run(RoundStrip {
                lines,
                rows,
                row_length: length,
                start: *start,
                width: beside.rows(),
                count: levels.len() / coordinates,
                columns: &feedback.loaded.columns.buffer,
                coefficients: &coefficients.buffer,
                weights: &weights.buffer,
                scales: &scales.buffer,
                levels: &on_gpu.buffer,
                compensation: &compensation.buffer,
                errors: &errors.buffer,
                results: &results.buffer,
                codes: kind,
                coordinates,
                run_points: RUN / coordinates,
            });
            self.add_product([beside.whole().transposed(), errors.whole()], 1.0, &mut compensation, Place::Row(0));
        }

        let results = self.to_vec(&results)?;
        blocks.par_chunks_mut(BAND_ROWS * row_bytes).zip(results.par_chunks(BAND_ROWS * line_words)).for_each(
            |(blocks, results)| {
                codes.set(
                    blocks,
                    order,
                    results.chunks(line_words).map(|line| bytemuck::cast_slice(&line[..line_words - 1])),
                );
            },
        );
        Ok(results.chunks(line_words).map(|line| line[line_words - 1]).collect())
    }
}

impl Codes {
    fn of(format: &'static Format) -> Result<Self, CodecError> {
        format
            .scheme()
            .map(Self::Points)
            .or_else(|| ScalarGrid::of(format).map(Self::Scalars))
            .ok_or(CodecError::NoEncoder(format))
    }

    /// The kernel's flag, and the weights that share a code.
    fn kind(&self) -> (&'static str, usize) {
        match self {
            Self::Scalars(grid) => (if grid.is_even { "even_levels" } else { "listed_levels" }, 1),
            Self::Points(scheme) => {
                let flag = match scheme.signing {
                    Signing::Free => "free_signs",
                    Signing::Even => "even_signs",
                    Signing::ShiftEachRun => "shift_each_run",
                    Signing::ShiftEachSubBlock => "shift_each_sub_block",
                };
                (flag, scheme.book.coordinates)
            }
        }
    }

    fn levels(&self) -> Vec<f32> {
        match self {
            Self::Scalars(grid) => grid.levels.iter().map(|&(level, _)| level).collect(),
            Self::Points(scheme) => scheme.points(),
        }
    }

    /// For each [`GROUP`] of weights.
    fn scales(&self, blocks: &[u8]) -> Result<Vec<[f32; 2]>, CodecError> {
        Ok(match self {
            Self::Scalars(grid) => grid.lines(blocks)?.iter().map(|line| [line.scale, line.offset]).collect(),
            Self::Points(scheme) => {
                let of_block =
                    |block| (0..BLOCK / RUN).step_by(GROUP / RUN).map(move |run| scheme.scale_and_shift(block, run));
                blocks.chunks(scheme.block_bytes).flat_map(of_block).collect()
            }
        })
    }

    /// `rows` has what the kernel chose for each, in `order`.
    fn set<'a>(&self, blocks: &mut [u8], order: &[usize], rows: impl ExactSizeIterator<Item = &'a [u8]>) {
        match self {
            Self::Scalars(grid) => {
                let mut codes = vec![0; rows.len() * order.len()];
                for (codes, ranks) in codes.chunks_mut(order.len()).zip(rows) {
                    order
                        .iter()
                        .zip(ranks)
                        .for_each(|(&column, &rank)| codes[column] = grid.levels[usize::from(rank)].1);
                }
                grid.set_codes(blocks, &codes);
            }
            Self::Points(scheme) => {
                for (blocks, runs) in blocks.chunks_mut(order.len() / BLOCK * scheme.block_bytes).zip(rows) {
                    for (&column, &[low, high, signs, _]) in
                        order.iter().step_by(RUN).zip(bytemuck::cast_slice::<_, [u16; 4]>(runs))
                    {
                        let block = &mut blocks[column / BLOCK * scheme.block_bytes..];
                        scheme.set_run(block, column % BLOCK / RUN, [low.into(), high.into()], signs.into());
                    }
                }
            }
        }
    }
}

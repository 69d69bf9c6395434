//! Encoding a matrix whose inputs were measured: a slab of rows at a time, corrected and rounded with feedback.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::feedback::{ErrorFeedback, Recoder};
use crate::base::monitor::Monitor;
use crate::calibrate::{Correction, RowBlock};
use crate::error::{Error, Result};
use crate::format::{Effort, Format};
use crate::forward::{Shaped, strips};
use crate::model::Tensor;
use crate::model::reader::{Reader, locate};

/// Blocks of rows are rounded side by side, up to so many weights.
pub const SLAB_WEIGHTS: usize = 30 << 20;
/// What a thread reads or encodes at a time.
const PIECE_WEIGHTS: usize = 1 << 15;

pub struct Fitting<'a, B: Recoder> {
    pub backend: &'a B,
    pub format: &'static Format,
    pub effort: Effort,
    /// Of each column's inputs.
    pub mean_squares: Option<&'a [f32]>,
    pub feedback: Option<&'a ErrorFeedback<B>>,
    /// For feedback across rows.
    pub row_blocks: Option<&'a [RowBlock]>,
    pub correction: Option<&'a Correction<B::Matrix>>,
    pub monitor: &'a dyn Monitor,
}

/// Some whole blocks of a matrix's rows.
struct Slab<'a> {
    tensor: &'a Tensor,
    /// The tensor's row that is the matrix's first.
    matrix_start: usize,
    rows: Range<usize>,
    blocks: &'a [RowBlock],
    length: usize,
}

impl<B: Recoder> Fitting<'_, B> {
    /// Encodes one matrix of the tensor. `write` takes blocks, and the byte of the tensor at which they start.
    /// Returns how many were clamped.
    pub fn encode(&self, tensor: &Tensor, matrix: usize, write: &dyn Fn(u64, &[u8]) -> Result<()>) -> Result<usize> {
        let (length, count) = (tensor.row_length() as usize, (tensor.rows() / tensor.experts()) as usize);
        let at_once = self.backend.rows_at_once(length);
        let plain = Vec::from_iter(strips(count, count.div_ceil(count.div_ceil(at_once))).map(RowBlock::plain));
        let blocks = self.row_blocks.unwrap_or(&plain);
        let side_by_side =
            (at_once / blocks[0].groups[0].places.len()).min(SLAB_WEIGHTS / (blocks[0].order.len() * length));

        let (mut clamped, mut first, mut weights) = (0, 0, Vec::new());
        for blocks in blocks.chunks(side_by_side.max(1)) {
            let rows = first..first + blocks.iter().map(|block| block.order.len()).sum::<usize>();
            let slab = Slab { tensor, matrix_start: matrix * count, rows: rows.clone(), blocks, length };
            first = rows.end;
            weights.resize(rows.len() * length, 0.0);
            slab.read(&mut weights)?;
            if let Some(correction) = self.correction {
                correction.apply(self.backend, rows.clone(), &mut weights)?;
            }
            let encoded = self.round_slab(&slab, &weights, &mut clamped)?;
            write(self.format.bytes_for((matrix * count + rows.start) * length) as u64, &encoded)?;
        }
        Ok(clamped)
    }

    /// A group of rows from each block at a time. Each aims to cancel the errors of its block's groups so far.
    fn round_slab(&self, slab: &Slab<'_>, weights: &[f32], clamped: &mut usize) -> Result<Vec<u8>> {
        let (&Self { backend, format, .. }, length) = (self, slab.length);
        let (row_bytes, own_weights) =
            (format.bytes_for(length), |row: usize| &weights[(row - slab.rows.start) * length..][..length]);
        let mut encoded = vec![0; slab.rows.len() * row_bytes];
        // For each block, a column for each row that has been rounded, in the block's order.
        let mut errors = Vec::from_iter(slab.blocks.iter().map(|_| None::<B::Matrix>));
        let steps = slab.blocks.iter().map(|block| block.groups.len()).max().unwrap_or(0);
        for step in 0..steps {
            self.monitor.check_interrupted()?;
            let groups = slab
                .blocks
                .iter()
                .zip(&mut errors)
                .filter_map(|(block, errors)| Some((block, block.groups.iter().nth_back(step)?, errors)));
            let groups = Vec::from_iter(groups);
            let rows =
                Vec::from_iter(groups.iter().flat_map(|(block, group, _)| &block.order[group.places.clone()]).copied());

            let shifts = groups.iter().filter_map(|(block, group, errors)| {
                let so_far = errors.as_ref()?.some_columns(group.places.end..block.order.len());
                Some(backend.product([so_far, group.coefficients(backend)?.whole()]))
            });
            let shifts = Vec::from_iter(shifts);
            let mut targets = if shifts.is_empty() {
                vec![0.0; rows.len() * length]
            } else {
                backend.to_vec(&backend.side_by_side(&shifts))?
            };
            targets.par_chunks_mut(length).zip(&rows).for_each(|(targets, &row)| {
                targets.iter_mut().zip(own_weights(row)).for_each(|(target, weight)| *target += weight);
            });
            let rounded = self.round(slab, &rows, &targets, clamped)?;
            for (&row, blocks) in rows.iter().zip(rounded.chunks(row_bytes)) {
                encoded[(row - slab.rows.start) * row_bytes..][..row_bytes].copy_from_slice(blocks);
            }
            if step + 1 == steps {
                break;
            }

            targets.par_chunks_mut(length).zip(rounded.par_chunks(row_bytes)).zip(&rows).try_for_each(
                |((errors, blocks), &row)| {
                    format.decode(blocks, errors)?;
                    errors.iter_mut().zip(own_weights(row)).for_each(|(error, weight)| *error = weight - *error);
                    Ok::<_, Error>(())
                },
            )?;
            let mut new_errors = MatRef::from_column_major_slice(&targets, length, rows.len());
            for (block, group, errors) in groups {
                let own;
                (own, new_errors) = new_errors.split_at_col(group.places.len());
                backend.upload_to(
                    own,
                    errors.get_or_insert_with(|| backend.zeros(length, block.order.len())),
                    group.places.start,
                );
            }
        }
        Ok(encoded)
    }

    /// `targets` are for these rows of the matrix.
    fn round(&self, slab: &Slab<'_>, rows: &[usize], targets: &[f32], clamped: &mut usize) -> Result<Vec<u8>> {
        let Self { format, effort, mean_squares: squares, .. } = *self;
        // Feedback moves weights away from where a search saw them, so only rounding shows which scales are best. Two
        // more fits are tried, and each row keeps the best of the three.
        let can_refit = effort != Effort::Fast && format.rotate_input.is_none();
        let (mut between, mut fits) = (Vec::new(), vec![(effort, squares)]);
        if can_refit && let (Some(squares), Some(feedback)) = (squares, self.feedback) {
            between
                .extend(squares.iter().zip(feedback.factor.costs()).map(|(square, cost)| square.sqrt() * cost.sqrt()));
            fits.extend([(effort, Some(&between[..])), (Effort::Fast, Some(squares))]);
        }

        let (each, fit_bytes) = (slab.piece_rows(), format.bytes_for(targets.len()));
        let mut blocks = vec![0; fits.len() * fit_bytes];
        let counts = blocks.par_chunks_mut(fit_bytes).zip(fits).map(|(blocks, (effort, importance))| {
            let pieces =
                blocks.par_chunks_mut(format.bytes_for(each * slab.length)).zip(targets.par_chunks(each * slab.length));
            let counts = pieces.zip(rows.par_chunks(each)).map(|((blocks, targets), rows)| {
                let encoded = format.encode(targets, importance, effort, blocks);
                encoded
                    .map(|encoded| encoded.clamped_blocks)
                    .map_err(|error| locate(error, slab.tensor, slab.start_of(rows[0])))
            });
            counts.sum::<Result<usize>>()
        });
        *clamped += counts.collect::<Result<Vec<_>>>()?[0];
        match self.feedback {
            Some(feedback) => feedback.round(self.backend, format, targets, blocks),
            None => Ok(blocks),
        }
    }
}

impl Slab<'_> {
    fn piece_rows(&self) -> usize {
        PIECE_WEIGHTS.div_ceil(self.length)
    }

    /// The tensor's weight that starts a row of the matrix.
    fn start_of(&self, row: usize) -> u64 {
        ((self.matrix_start + row) * self.length) as u64
    }

    fn read(&self, weights: &mut [f32]) -> Result<()> {
        let pieces = weights.par_chunks_mut(self.piece_rows() * self.length).enumerate();
        let results = pieces.map_init(Reader::default, |reader, (index, weights)| {
            let start = self.start_of(self.rows.start + index * self.piece_rows());
            reader
                .decode_finite(self.tensor, &(start..start + weights.len() as u64))
                .map(|read| weights.copy_from_slice(read))
        });
        // In order, so that the first bad weight is the one that is named.
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use faer::Mat;

    use super::*;
    use crate::calibrate::Hessian;
    use crate::format::registry;
    use crate::format::sample::gaussian;
    use crate::forward::cpu::{Cpu, Matrix};
    use crate::forward::tests::gpu;

    const BLOCK_ROWS: usize = 512;
    const COLUMNS: usize = 64;

    /// What the errors cost with feedback across rows, over that without, by gradients that `G` did not come from. In each of two blocks
    /// those are noise, plus `shared` directions that all its rows have in common.
    fn held_out_ratio(backend: &impl Recoder, shared: usize) -> f32 {
        let (rng, format) = (&mut fastrand::Rng::with_seed(1), &registry::Q4_0);
        let weights = gaussian(rng, 2 * BLOCK_ROWS * COLUMNS, 0.02);
        let tensor = Tensor::constant("", &weights).reshaped(&[COLUMNS as u64, 2 * BLOCK_ROWS as u64]).unwrap();
        let mut random = |rows, columns| {
            MatRef::from_column_major_slice(&gaussian(rng, rows * columns, 1.0), rows, columns).to_owned()
        };
        let (mut blocks, mut unseen) = (Vec::new(), Vec::<Mat<f32>>::new());
        for rows in strips(2 * BLOCK_ROWS, BLOCK_ROWS) {
            let directions = random(BLOCK_ROWS, shared);
            let mut gradients = |tokens| &directions * random(shared, tokens) + random(BLOCK_ROWS, tokens);
            let (seen, mut values) = (gradients(4000), Matrix::zeros(BLOCK_ROWS, BLOCK_ROWS));
            values.view_mut().copy_from(&seen * seen.transpose());
            blocks.push(RowBlock::new(rows, &Hessian { values, effective_tokens: 4000.0 }).unwrap());
            unseen.push(gradients(500));
        }

        let cost = |row_blocks| {
            let (effort, monitor) = (Effort::Normal, &());
            let fitting = Fitting {
                backend,
                format,
                effort,
                mean_squares: None,
                feedback: None,
                row_blocks,
                correction: None,
                monitor,
            };
            let encoded = Mutex::new(vec![0; format.bytes_for(weights.len())]);
            let write = |start: u64, blocks: &[u8]| {
                encoded.lock().unwrap()[start as usize..][..blocks.len()].copy_from_slice(blocks);
                Ok(())
            };
            fitting.encode(&tensor, 0, &write).unwrap();
            let mut errors = tensor.with_blocks(format, encoded.into_inner().unwrap()).to_vec().unwrap();
            errors.iter_mut().zip(&weights).for_each(|(error, weight)| *error -= weight);
            let by_block =
                errors.chunks(BLOCK_ROWS * COLUMNS).map(|it| MatRef::from_column_major_slice(it, COLUMNS, BLOCK_ROWS));
            by_block.zip(&unseen).map(|(errors, gradients)| (errors * gradients).squared_norm_l2()).sum::<f32>()
        };
        cost(Some(&blocks)) / cost(None)
    }

    /// A block has four groups, and the errors of the last to be rounded are left. Its rows are the least important, so that is
    /// somewhat under a quarter.
    #[test]
    fn later_rows_cancel_the_errors_of_earlier_ones() {
        for ratio in [held_out_ratio(&Cpu::default(), 8), held_out_ratio(&gpu(), 8)] {
            assert!((0.15..0.35).contains(&ratio), "{ratio}");
        }
    }

    #[test]
    fn rows_that_have_nothing_in_common_are_no_worse_for_it() {
        let ratio = held_out_ratio(&Cpu::default(), 0);
        assert!((0.95..1.05).contains(&ratio), "{ratio}");
    }
}

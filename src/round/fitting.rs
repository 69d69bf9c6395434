//! Encoding a matrix whose inputs were measured: a slab of rows at a time, corrected and rounded with feedback.

use std::ops::Range;

use rayon::prelude::*;

use super::feedback::ErrorFeedback;
use crate::base::monitor::Monitor;
use crate::calibrate::Correction;
use crate::error::{Error, Result};
use crate::format::{Effort, Format};
use crate::forward::{Backend, strips};
use crate::model::Tensor;
use crate::model::reader::{Reader, locate};

/// The most rows that a thread rounds together. A slab has a panel for each thread.
pub const PANEL_ROWS: usize = 256;

pub struct Fitting<'a, B: Backend> {
    pub backend: &'a B,
    pub format: &'static Format,
    pub effort: Effort,
    /// Of each column's inputs.
    pub mean_squares: Option<&'a [f32]>,
    pub feedback: Option<&'a ErrorFeedback<B::Matrix>>,
    pub correction: Option<&'a Correction<B::Matrix>>,
    pub monitor: &'a dyn Monitor,
}

/// Some rows of a tensor.
struct Slab<'a> {
    tensor: &'a Tensor,
    rows: Range<usize>,
    length: usize,
    panel_rows: usize,
}

impl<B: Backend> Fitting<'_, B> {
    /// Encodes one matrix of the tensor. `write` takes blocks, and the byte of the tensor at which they start.
    /// Returns how many were clamped.
    pub fn encode(&self, tensor: &Tensor, matrix: usize, write: &dyn Fn(u64, &[u8]) -> Result<()>) -> Result<usize> {
        let (length, count) = (tensor.row_length() as usize, (tensor.rows() / tensor.experts()) as usize);
        let (threads, format) = (rayon::current_num_threads(), self.format);
        let panel_rows = count.div_ceil(count.div_ceil(threads * PANEL_ROWS) * threads).next_multiple_of(16);
        let (mut total, mut storage) = (0, vec![0.0; count.min(threads * panel_rows) * length]);
        for rows in strips(count, threads * panel_rows) {
            self.monitor.check_interrupted()?;
            let slab =
                Slab { tensor, rows: matrix * count + rows.start..matrix * count + rows.end, length, panel_rows };
            let weights = &mut storage[..rows.len() * length];
            slab.read(weights)?;
            if let Some(correction) = self.correction {
                correction.apply(self.backend, rows, weights)?;
            }
            let (blocks, clamped_blocks) = self.round(&slab, weights)?;
            write(format.bytes_for(slab.rows.start * length) as u64, &blocks)?;
            total += clamped_blocks;
        }
        Ok(total)
    }

    /// Also returns how many blocks were clamped.
    fn round(&self, slab: &Slab<'_>, weights: &[f32]) -> Result<(Vec<u8>, usize)> {
        let Self { format, effort, mean_squares: squares, .. } = *self;
        let row_bytes = format.bytes_for(slab.length);
        let attempt = |(effort, importance): (Effort, Option<&[f32]>)| {
            let mut blocks = vec![0; slab.rows.len() * row_bytes];
            let panels = weights
                .par_chunks(slab.panel_rows * slab.length)
                .zip(blocks.par_chunks_mut(slab.panel_rows * row_bytes));
            let clamped = panels.zip(slab.runs(slab.panel_rows)).map(|((weights, blocks), run)| {
                let encoded = format.encode(weights, importance, effort, blocks);
                encoded.map(|encoded| encoded.clamped_blocks).map_err(|error| locate(error, slab.tensor, run.start))
            });
            let clamped = clamped.sum::<Result<usize>>()?;
            let losses = self.feedback.map_or(Ok(Vec::new()), |feedback| {
                feedback.round_gptq(self.backend, format, (weights, &mut blocks), slab.panel_rows)
            })?;
            Ok::<_, Error>((blocks, losses, clamped))
        };

        // Feedback moves weights away from where a search saw them, so only rounding shows which scales are best. Two
        // more fits are tried, and each row keeps the best of the three.
        let can_refit = effort != Effort::Fast && format.rotate_input.is_none();
        let mut between = Vec::new();
        let mut fits = vec![(effort, squares)];
        if can_refit && let (Some(squares), Some(feedback)) = (squares, self.feedback) {
            between.extend(squares.iter().zip(feedback.costs()).map(|(square, cost)| square.sqrt() * cost.sqrt()));
            fits.extend([(effort, Some(&between[..])), (Effort::Fast, Some(squares))]);
        }
        let fits = fits.into_iter();
        let mut attempts = match self.backend.leaves_the_cpu_free() {
            // One fit's products then overlap another's rounding. These threads mostly wait, so they are not rayon's.
            true => std::thread::scope(|scope| {
                let threads = Vec::from_iter(fits.map(|fit| scope.spawn(move || attempt(fit))));
                threads.into_iter().map(|thread| thread.join().expect("a fit does not panic")).collect()
            }),
            false => fits.map(attempt).collect::<Result<Vec<_>>>(),
        }?;
        let (mut blocks, mut least_losses, clamped) = attempts.remove(0);
        for (refitted, losses, _) in attempts {
            for (row, loss) in losses.into_iter().enumerate() {
                if loss < least_losses[row] {
                    least_losses[row] = loss;
                    blocks[row * row_bytes..][..row_bytes].copy_from_slice(&refitted[row * row_bytes..][..row_bytes]);
                }
            }
        }
        Ok((blocks, clamped))
    }
}

impl Slab<'_> {
    /// Rows that are read at a time.
    const READ_ROWS: usize = 16;

    /// The tensor's weights in each run of so many rows.
    fn runs(&self, rows: usize) -> Vec<Range<u64>> {
        let weight = |row: usize| ((self.rows.start + row) * self.length) as u64;
        strips(self.rows.len(), rows).map(|run| weight(run.start)..weight(run.end)).collect()
    }

    fn read(&self, weights: &mut [f32]) -> Result<()> {
        let runs = weights.par_chunks_mut(Self::READ_ROWS * self.length).zip(self.runs(Self::READ_ROWS));
        let results = runs.map_init(Reader::default, |reader, (weights, run)| {
            reader.decode_finite(self.tensor, &run).map(|read| weights.copy_from_slice(read))
        });
        // In order, so that the first bad weight is the one that is named.
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

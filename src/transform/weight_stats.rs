//! The sizes of a matrix's columns and rows, from one reading of it. They are the same on every CPU and thread count.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::format::simd::{self, with_simd};
use crate::model::Tensor;
use crate::model::reader::Reader;

/// About how many weights are decoded at a time, and how many such runs a thread takes.
const RUN_WEIGHTS: u64 = 1 << 15;
const RUNS_PER_TASK: u64 = 32;

pub struct WeightStats {
    /// For each column, of each expert in turn: the sum of its squares, and its largest magnitude.
    pub column_squares: Vec<f32>,
    pub column_peaks: Vec<f32>,
    pub row_peaks: Vec<f32>,
}

impl WeightStats {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let (columns, expert_rows) = (tensor.row_length(), tensor.rows() / tensor.experts());
        let run_rows = (RUN_WEIGHTS / columns).max(1);
        let tasks_of = |expert: u64| {
            let (rows, step) = (expert * expert_rows..(expert + 1) * expert_rows, run_rows * RUNS_PER_TASK);
            rows.clone().step_by(step as usize).map(move |first| (expert, first..rows.end.min(first + step)))
        };
        let tasks: Vec<_> = (0..tensor.experts()).flat_map(tasks_of).collect();
        let parts = tasks
            .par_iter()
            .map_init(Reader::default, |reader, (_, rows)| Self::of_rows(tensor, rows, run_rows, reader));

        let mut total = Self::zeros((columns * tensor.experts()) as usize);
        for (part, (expert, _)) in parts.collect::<Result<Vec<_>>>()?.into_iter().zip(&tasks) {
            for (index, (square, peak)) in
                ((expert * columns) as usize..).zip(part.column_squares.iter().zip(part.column_peaks))
            {
                total.column_squares[index] += square;
                total.column_peaks[index] = total.column_peaks[index].max(peak);
            }
            total.row_peaks.extend(part.row_peaks);
        }
        Ok(total)
    }

    fn zeros(columns: usize) -> Self {
        Self { column_squares: vec![0.0; columns], column_peaks: vec![0.0; columns], row_peaks: Vec::new() }
    }

    fn of_rows(tensor: &Tensor, rows: &Range<u64>, run_rows: u64, reader: &mut Reader) -> Result<Self> {
        let columns = tensor.row_length();
        let mut stats = Self::zeros(columns as usize);
        for first in rows.clone().step_by(run_rows as usize) {
            let run = reader.decode_finite(tensor, &(first * columns..rows.end.min(first + run_rows) * columns))?;
            with_simd!(simd::level(), _ => {
                for row in run.chunks(columns as usize) {
                    // Magnitudes order as their bits do, and a maximum of integers vectorises.
                    let mut row_peak = 0;
                    for ((weight, square), peak) in row.iter().zip(&mut stats.column_squares).zip(&mut stats.column_peaks) {
                        *square += weight * weight;
                        *peak = f32::from_bits(peak.to_bits().max(weight.abs().to_bits()));
                        row_peak = row_peak.max(weight.abs().to_bits());
                    }
                    stats.row_peaks.push(f32::from_bits(row_peak));
                }
            });
        }
        Ok(stats)
    }
}

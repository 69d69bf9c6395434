//! Some rows of a tensor, to try types on.

use crate::error::Result;
use crate::model::Tensor;
use crate::model::importance::Columns;
use crate::model::reader::Reader;
use crate::quantize::encode::Encoding;

/// One row in so many is sampled, up to so many.
const STRIDE: u64 = 48;
const MOST_ROWS: u64 = 512;
/// Of a longer row, only so much is sampled: a multiple of every block.
const MOST_COLUMNS: u64 = 1 << 16;

pub struct Sample<'a> {
    pub tensor: &'a Tensor,
    /// Where in the tensor each row starts.
    pub starts: Vec<u64>,
    pub weights: Vec<f32>,
}

impl<'a> Sample<'a> {
    /// How many rows to take.
    pub fn size(tensor: &Tensor, least: u64) -> u64 {
        (tensor.rows() / STRIDE).clamp(least, MOST_ROWS)
    }

    /// From all over it.
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        // The golden ratio spreads the rows evenly, and falls in step with no pattern of heads.
        let row = |turn: u64| ((turn as f64 * 0.618_033_988_749_895).fract() * tensor.rows() as f64) as u64;
        Self::of_rows(tensor, (1..=Self::size(tensor, 8).min(tensor.rows())).map(row))
    }

    pub fn of_rows(tensor: &'a Tensor, rows: impl Iterator<Item = u64>) -> Result<Self> {
        let (length, mut reader, mut weights) = (tensor.row_length(), Reader::default(), Vec::new());
        let starts = Vec::from_iter(rows.map(|row| row * length));
        for &start in &starts {
            weights.extend_from_slice(reader.decode_finite(tensor, &(start..start + length.min(MOST_COLUMNS)))?);
        }
        Ok(Self { tensor, starts, weights })
    }

    /// A value for each of its weights.
    pub fn spread(&self, columns: &Columns) -> Vec<f32> {
        columns.for_runs(self.tensor, &self.starts, self.weights.len())
    }

    /// Its weights, encoded and decoded. None if they cannot be.
    pub fn round_trip(&self, encoding: &Encoding) -> Option<Vec<f32>> {
        let (count, format) = (self.weights.len(), encoding.format);
        let (mut blocks, mut decoded) = (vec![0; format.bytes_for(count)], vec![0.0; count]);
        encoding.encode_sample(self.tensor, &self.starts, &self.weights, &mut blocks).ok()?;
        format.decode(&blocks, &mut decoded).ok().map(|()| decoded)
    }
}

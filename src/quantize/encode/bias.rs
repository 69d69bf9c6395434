//! Encoding rows so that their errors cancel on the mean of their inputs, in any format.
//!
//! A row's error times that mean is a bias in its output. Each try moves the row against its last bias, by far less than
//! a step of the format, which changes a few codes. The row keeps its best try.

use std::ops::Range;

use crate::calibrate::FirstInputs;
use crate::format::{CodecError, Encoded, Format};

const TRIES: usize = 8;

/// A row, or the part of one that a run of weights has.
struct Row {
    weights: Range<usize>,
    /// Its first weight's column.
    column: usize,
    /// What a move of its columns by their leverage adds to its output for the mean input.
    reach: f32,
    /// What the moves so far add to its output for the mean input.
    moved: f32,
    least_loss: f32,
}

/// `weights` are the tensor's from `first` on.
pub fn encode_without_bias(
    format: &'static Format,
    inputs: &FirstInputs,
    (first, weights): (u64, &[f32]),
    blocks: &mut [u8],
    encode: impl Fn(&[f32], &mut [u8]) -> Result<Encoded, CodecError>,
) -> Result<Encoded, CodecError> {
    let FirstInputs { means, leverage, squares, .. } = inputs;
    let (squares, mut rows) = (&squares.values, rows_in(first, weights.len(), inputs));

    let encoded = encode(weights, blocks)?;
    let (mut tried, mut targets, mut decoded) = (blocks.to_vec(), weights.to_vec(), vec![0.0; weights.len()]);
    for attempt in 1..=TRIES {
        format.decode(&tried, &mut decoded)?;
        for row in &mut rows {
            let (mut bias, mut noise) = (0.0, 0.0);
            for (weight, column) in row.weights.clone().zip(row.column..) {
                let (error, mean) = (decoded[weight] - weights[weight], means[column]);
                bias += error * mean;
                noise += error * error * (squares[column] - mean * mean);
            }
            if bias * bias + noise < row.least_loss {
                row.least_loss = bias * bias + noise;
                let bytes = format.bytes_for(row.weights.start)..format.bytes_for(row.weights.end);
                blocks[bytes.clone()].copy_from_slice(&tried[bytes]);
            }
            row.moved -= bias * 2.0 / (1 + attempt) as f32;
            for (weight, column) in row.weights.clone().zip(row.column..) {
                targets[weight] = weights[weight] + row.moved / row.reach * leverage[column];
            }
        }
        // Weights at the very end of a format's range may have been moved out of it.
        if attempt == TRIES || encode(&targets, &mut tried).is_err() {
            break;
        }
    }
    Ok(encoded)
}

fn rows_in(first: u64, weights: usize, inputs: &FirstInputs) -> Vec<Row> {
    let (row_length, mut rows, mut start) = (inputs.means.len(), Vec::new(), 0);
    while start < weights {
        let column = ((first + start as u64) % row_length as u64) as usize;
        let end = weights.min(start + row_length - column);
        let columns = column..column + end - start;
        let reach = columns.fold(f32::MIN_POSITIVE, |sum, column| sum + inputs.leverage[column] * inputs.means[column]);
        rows.push(Row { weights: start..end, column, reach, moved: 0.0, least_loss: f32::INFINITY });
        start = end;
    }
    rows
}

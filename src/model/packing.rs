//! How checkpoints that are already quantized store a matrix, and reading its rows: as GGUF's blocks where those hold
//! the weights exactly, and otherwise as f32.

use std::ops::Range;
use std::sync::Arc;

use super::source::decode_blocks;
use super::tensor::{RowSource, Source, is_bounded};
use super::{ModelError, Tensor};
use crate::format::{Format, registry};

/// Unsigned bytes are given as tensors of i8.
#[derive(Debug)]
pub enum Packing {
    /// Each scale multiplies a block of so many rows and columns, which may overhang a matrix. A scale that is a byte
    /// `e` stands for `2^(e - 127)`. The weights are floats, or signed bytes.
    Blocks {
        weights: Tensor,
        scales: Tensor,
        block: [u64; 2],
    },
    /// E2M1 codes, the first of two in a byte's low bits, with such a byte for each 32.
    Mxfp4 {
        codes: Tensor,
        scales: Tensor,
    },
    /// The same codes, with an E4M3 for each 16.
    Nvfp4 {
        codes: Tensor,
        scales: Tensor,
    },
    Integers(Integers),
}

/// Weights of `scale * (code - zero)`. Each tensor has the outputs as its rows.
#[derive(Debug)]
pub struct Integers {
    pub bits: u32,
    pub inputs: u64,
    pub codes: Fields,
    /// A column for each group of inputs.
    pub scales: Tensor,
    pub group_inputs: u64,
    /// Each input's group, where those are not runs.
    pub groups: Option<Vec<u32>>,
    /// The same shape as the scales. With none, every zero is the middle code.
    pub zeros: Option<Fields>,
    /// Whether the config says that they all are.
    pub is_symmetric: bool,
    /// GPTQ's first format stores each zero less one. GPTQModel subtracts from whole words, so a 0 borrows from the next.
    pub are_zeros_lowered: bool,
}

/// Unsigned integers in words of 32 bits, from the lowest bit up.
#[derive(Debug)]
pub struct Fields {
    pub words: Tensor,
    pub order: Order,
}

/// What a word's fields are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Columns,
    Rows,
    /// AWQ's: rows 0, 2, 4, 6, 1, 3, 5, 7.
    EvenRowsFirst,
}

impl Tensor {
    /// The weights that a packing holds, under its codes' name. None unless its tensors fit each other.
    pub(crate) fn unpacked(packing: Packing) -> Option<Self> {
        let ((shape, format), name) = (packing.shape_and_format()?, packing.operand().name.clone());
        is_bounded(&shape).then(|| Self { name, shape, format, source: Source::Rows(Arc::new(packing)) })
    }
}

impl Packing {
    fn shape_and_format(&self) -> Option<(Vec<u64>, &'static Format)> {
        let with_row_length = |of: &Tensor, length: u64| Some([&[length], of.shape().get(1..)?].concat());
        let is_bytes = |tensor: &Tensor| *tensor.format() == registry::I8;
        let fp4_shape = |codes: &Tensor, scales: &Tensor, run_bytes: u64| -> Option<Vec<u64>> {
            let fits =
                is_bytes(codes) && codes.weights() > 0 && codes.weights() == scales.weights().checked_mul(run_bytes)?;
            if fits { with_row_length(scales, scales.row_length() * run_bytes * 2) } else { None }
        };
        match self {
            Self::Blocks { weights, scales, block: [rows, columns] } => {
                let blocks = weights.shape().get(1)?.div_ceil(*rows) * weights.row_length().div_ceil(*columns);
                let has_scales =
                    scales.weights() == blocks * weights.experts() && (is_bytes(scales) || is_float(scales));
                (has_scales && (is_float(weights) || is_bytes(weights)) && weights.shape().len() <= 3)
                    .then(|| (weights.shape().into(), &registry::F32))
            }
            Self::Mxfp4 { scales, .. } if !is_bytes(scales) => None,
            Self::Mxfp4 { codes, scales } => Some((fp4_shape(codes, scales, 16)?, &registry::MXFP4)),
            Self::Nvfp4 { scales, .. } if *scales.format() != registry::F8_E4M3 => None,
            Self::Nvfp4 { codes, scales } => {
                let shape = fp4_shape(codes, scales, 8)?;
                let format = if registry::NVFP4.fits_row(shape[0]) { &registry::NVFP4 } else { &registry::F32 };
                Some((shape, format))
            }
            Self::Integers(integers) => {
                integers.fits().then(|| (vec![integers.inputs, integers.scales.rows()], integers.format()))
            }
        }
    }
}

impl RowSource for Packing {
    fn operand(&self) -> &Tensor {
        match self {
            Self::Blocks { weights: codes, .. } | Self::Mxfp4 { codes, .. } | Self::Nvfp4 { codes, .. } => codes,
            Self::Integers(integers) => &integers.codes.words,
        }
    }

    fn is_by_output(&self) -> bool {
        !matches!(self, Self::Blocks { .. })
    }

    fn read(&self, whole: &Tensor, rows: Range<u64>, out: &mut [u8]) -> Result<(), ModelError> {
        let weights = rows.start * whole.row_length()..rows.end * whole.row_length();
        let bytes = |tensor: &Tensor, weights_each: u64| {
            let mut bytes = vec![0; ((weights.end - weights.start) / weights_each) as usize];
            tensor.read(weights.start / weights_each, &mut bytes).map(|()| bytes)
        };
        match self {
            Self::Blocks { weights: codes, scales, block: [block_rows, columns] } => {
                let (length, matrix_rows) = (whole.row_length(), whole.shape()[1]);
                let band =
                    |row: u64| row / matrix_rows * matrix_rows.div_ceil(*block_rows) + row % matrix_rows / block_rows;
                let (across, first) = (length.div_ceil(*columns), band(rows.start));
                let scales = read_scales(scales, first * across..(band(rows.end - 1) + 1) * across)?;
                let values = match is_float(codes) {
                    true => decode_blocks(codes, weights)?,
                    false => bytes(codes, 1)?.into_iter().map(|code| f32::from(code.cast_signed())).collect(),
                };
                let by_row = values.chunks(length as usize).zip(out.as_chunks_mut().0.chunks_mut(length as usize));
                for (row, (values, out)) in rows.zip(by_row) {
                    let blocks = values.chunks(*columns as usize).zip(out.chunks_mut(*columns as usize));
                    for ((values, out), scale) in blocks.zip(&scales[((band(row) - first) * across) as usize..]) {
                        out.iter_mut().zip(values).for_each(|(out, value)| *out = (value * scale).to_le_bytes());
                    }
                }
            }
            Self::Mxfp4 { codes, scales } => {
                for ((block, codes), scale) in
                    out.chunks_mut(17).zip(bytes(codes, 2)?.chunks(16)).zip(bytes(scales, 32)?)
                {
                    block[0] = scale;
                    pair_halves(codes, &mut block[1..]);
                }
            }
            Self::Nvfp4 { codes, scales } => {
                let (codes, scales) = (bytes(codes, 2)?, bytes(scales, 16)?);
                if scales.iter().any(|&scale| scale >= 0x7f && scale != 0x80) {
                    return Err(fault(whole, "has a scale that is negative or not a number"));
                }
                let mut blocks = vec![0; scales.len().div_ceil(4) * 36];
                for (block, (codes, scales)) in blocks.chunks_mut(36).zip(codes.chunks(32).zip(scales.chunks(4))) {
                    block.iter_mut().zip(scales).for_each(|(byte, scale)| *byte = scale & 0x7f);
                    codes.chunks(8).zip(block[4..].chunks_mut(8)).for_each(|(codes, out)| pair_halves(codes, out));
                }
                if whole.format().is_quantized() {
                    out.copy_from_slice(&blocks);
                } else {
                    let mut values = vec![0.0; blocks.len() / 36 * 64];
                    registry::NVFP4.decode(&blocks, &mut values).expect("the blocks are whole");
                    out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, value)| *out = value.to_le_bytes());
                }
            }
            Self::Integers(integers) => integers.read(whole, rows, out)?,
        }
        Ok(())
    }
}

impl Integers {
    fn fits(&self) -> bool {
        let [groups, outputs] = *self.scales.shape() else { return false };
        let has_groups = match &self.groups {
            Some(all) => all.len() as u64 == self.inputs && all.iter().all(|&group| u64::from(group) < groups),
            None => self.inputs.div_ceil(self.group_inputs) == groups,
        };
        let has_zeros = self.zeros.as_ref().is_none_or(|zeros| zeros.fit(self.bits, groups, outputs));
        let is_empty = self.inputs == 0 || outputs == 0;
        !is_empty
            && is_float(&self.scales)
            && has_groups
            && has_zeros
            && self.codes.fit(self.bits, self.inputs, outputs)
    }

    /// These blocks have `scale * code`, with the scale in f16 and the code from -8, -16 or -128 up. An f16 holds any
    /// bf16 from 2^-17 up.
    fn format(&self) -> &'static Format {
        let is_in_runs =
            self.groups.is_none() && self.group_inputs.is_multiple_of(32) && self.inputs.is_multiple_of(32);
        match (self.bits, self.is_symmetric) {
            _ if !is_in_runs || self.scales.format().block_bytes() != 2 => &registry::F32,
            (2, _) | (4, true) => &registry::Q4_0,
            (4, false) => &registry::Q5_0,
            (_, true) => &registry::Q8_0,
            (_, false) => &registry::F32,
        }
    }

    fn read(&self, whole: &Tensor, rows: Range<u64>, out: &mut [u8]) -> Result<(), ModelError> {
        let (groups, inputs, middle) = (self.scales.row_length(), self.inputs as usize, 1 << (self.bits - 1));
        let scales = decode_blocks(&self.scales, rows.start * groups..rows.end * groups)?;
        let zeros: Vec<_> = match &self.zeros {
            Some(zeros) => {
                let ones = if self.are_zeros_lowered { u32::MAX / ((1 << self.bits) - 1) } else { 0 };
                zeros.read(self.bits, groups as usize, &rows, ones)?.into_iter().map(i32::from).collect()
            }
            None => vec![middle; scales.len()],
        };
        if self.is_symmetric && zeros.iter().any(|&zero| zero != middle) {
            return Err(fault(whole, "has zero points off the middle, though its config says that it is symmetric"));
        }
        let (codes, format) = (self.codes.read(self.bits, inputs, &rows, 0)?, whole.format());
        let (block_weights, row_bytes) = (format.block_weights(), whole.row_bytes() as usize);
        let (mut row_scales, mut levels) = (Vec::new(), Vec::new());
        for (row, (codes, out)) in codes.chunks(inputs).zip(out.chunks_mut(row_bytes)).enumerate() {
            row_scales.clear();
            levels.clear();
            for (index, codes) in codes.chunks(block_weights).enumerate() {
                let in_runs = || index * block_weights / self.group_inputs as usize;
                let group =
                    row * groups as usize + self.groups.as_ref().map_or_else(in_runs, |all| all[index] as usize);
                row_scales.push(scales[group]);
                levels.extend(codes.iter().map(|&code| i32::from(code) - zeros[group]));
            }
            if format.is_quantized() {
                format.pack_levels(&row_scales, &levels, out);
                continue;
            }
            for ((out, scale), &level) in out.chunks_mut(size_of::<f32>()).zip(&row_scales).zip(&levels) {
                out.copy_from_slice(&(scale * level as f32).to_le_bytes());
            }
        }
        Ok(())
    }
}

impl Fields {
    fn fit(&self, bits: u32, columns: u64, rows: u64) -> bool {
        let each = u64::from(32 / bits);
        let shape =
            if self.order == Order::Columns { [columns.div_ceil(each), rows] } else { [columns, rows.div_ceil(each)] };
        *self.words.format() == registry::I32 && self.words.shape() == shape
    }

    /// Some rows, each of `columns` fields, after `offset` is added to each word.
    fn read(&self, bits: u32, columns: usize, rows: &Range<u64>, offset: u32) -> Result<Vec<u8>, ModelError> {
        let (each, row_words) = (32 / bits as usize, self.words.row_length() as usize);
        let rows_in_word = if self.order == Order::Columns { 1 } else { each as u64 };
        let first = rows.start / rows_in_word;
        let mut bytes = vec![0; (rows.end.div_ceil(rows_in_word) - first) as usize * row_words * 4];
        self.words.read(first * row_words as u64 * 4, &mut bytes)?;
        let field = |word: &[u8; 4], place: usize| {
            (u32::from_le_bytes(*word).wrapping_add(offset) >> (place as u32 * bits) & ((1 << bits) - 1)) as u8
        };
        let mut fields = vec![0; (rows.end - rows.start) as usize * columns];
        for (row, out) in rows.clone().zip(fields.chunks_mut(columns)) {
            let words = &bytes.as_chunks().0[(row / rows_in_word - first) as usize * row_words..];
            let place = (row % rows_in_word) as usize;
            let place = if self.order == Order::EvenRowsFirst { place / 2 + place % 2 * (each / 2) } else { place };
            if self.order == Order::Columns {
                for (out, word) in out.chunks_mut(each).zip(words) {
                    out.iter_mut().enumerate().for_each(|(place, out)| *out = field(word, place));
                }
            } else {
                out.iter_mut().zip(words).for_each(|(out, word)| *out = field(word, place));
            }
        }
        Ok(fields)
    }
}

/// From nibbles in order, to ggml's bytes: code `j` below, and the one half a run later above.
fn pair_halves(codes: &[u8], out: &mut [u8]) {
    let (low, high) = codes.split_at(codes.len() / 2);
    for ((out, low), high) in out.as_chunks_mut().0.iter_mut().zip(low).zip(high) {
        *out = [low & 15 | high << 4, low >> 4 | high & 0xf0];
    }
}

fn read_scales(scales: &Tensor, range: Range<u64>) -> Result<Vec<f32>, ModelError> {
    if is_float(scales) {
        return decode_blocks(scales, range);
    }
    let mut exponents = vec![0; (range.end - range.start) as usize];
    scales.read(range.start, &mut exponents)?;
    Ok(exponents.into_iter().map(|exponent| libm::ldexpf(1.0, i32::from(exponent) - 127)).collect())
}

fn is_float(tensor: &Tensor) -> bool {
    tensor.format().can_decode() && !tensor.format().is_quantized()
}

fn fault(tensor: &Tensor, what: &str) -> ModelError {
    ModelError::other(tensor.path(), format!("tensor {} {what}", tensor.name()))
}

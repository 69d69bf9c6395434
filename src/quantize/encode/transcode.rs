//! Turning a run of one tensor's blocks into its new format, and measuring what that lost.

use std::ops::AddAssign;

use rayon::prelude::*;

use super::Encoding;
use crate::error::Result;
use crate::format::measure::SquaredError;
use crate::format::{CodecError, Encoded, Format};
use crate::model::Tensor;
use crate::model::reader::{check_finite, locate};

/// Weights handled at a time: a multiple of every tile, and small enough that the original and its
/// decoded copy stay in the L2 cache between the passes over them.
const BATCH_WEIGHTS: usize = 32_768;

/// What happened to some weights. The error is that of the very bytes written, decoded again.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Loss {
    pub error: SquaredError,
    pub clamped_blocks: usize,
}

impl AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.error += other.error;
        self.clamped_blocks += other.clamped_blocks;
    }
}

/// A tensor that has been encoded.
#[derive(Clone, Debug)]
pub struct Blocks {
    pub tensor: Tensor,
    /// How many had their scales clamped.
    pub clamped: usize,
}

/// One thread's working memory.
#[derive(Default)]
pub struct Transcoder {
    original: Vec<f32>,
    /// The weights' importance, and then what their blocks decode to.
    scratch: Vec<f32>,
    /// For a tensor that has a scaling.
    factors: Vec<f32>,
    scaled: Vec<f32>,
}

impl Transcoder {
    /// `input` is the blocks of [`Tensor::unscaled`] from weight `first` on. The loss is measured against those, so for an
    /// equalized model it speaks of the original's weights.
    pub fn convert(
        &mut self,
        tensor: &Tensor,
        first: u64,
        input: &[u8],
        encoding: &Encoding,
        output: &mut [u8],
    ) -> Result<Loss> {
        let (from, to) = (tensor.unscaled().format(), encoding.format);
        let batches = input.chunks(from.bytes_for(BATCH_WEIGHTS)).zip(output.chunks_mut(to.bytes_for(BATCH_WEIGHTS)));
        let mut loss = Loss::default();
        for (first, (input, output)) in (first..).step_by(BATCH_WEIGHTS).zip(batches) {
            let clamped_blocks = self.encode(tensor, first, input, encoding, output)?.clamped_blocks;
            loss += Loss { error: self.error_of(tensor, to, output)?, clamped_blocks };
        }
        Ok(loss)
    }

    /// What [`Transcoder::convert`] would lose if it gave `output`.
    pub fn measure(
        &mut self,
        tensor: &Tensor,
        first: u64,
        input: &[u8],
        (to, output): (&'static Format, &[u8]),
    ) -> Result<SquaredError> {
        let inputs = input.chunks(tensor.unscaled().format().bytes_for(BATCH_WEIGHTS));
        let mut error = SquaredError::default();
        for (first, (input, output)) in
            (first..).step_by(BATCH_WEIGHTS).zip(inputs.zip(output.chunks(to.bytes_for(BATCH_WEIGHTS))))
        {
            self.load(tensor, first, input)?;
            error += self.error_of(tensor, to, output)?;
        }
        Ok(error)
    }

    /// One batch.
    fn encode(
        &mut self,
        tensor: &Tensor,
        first: u64,
        input: &[u8],
        encoding: &Encoding,
        output: &mut [u8],
    ) -> Result<Encoded> {
        self.load(tensor, first, input)?;
        let weights = if tensor.scaling().is_some() { &self.scaled } else { &self.original };
        encoding.encode(tensor, first, weights, output, &mut self.scratch).map_err(|error| locate(error, tensor, first))
    }

    fn load(&mut self, tensor: &Tensor, first: u64, input: &[u8]) -> Result<()> {
        let original = decode(tensor.unscaled().format(), input, &mut self.original)?;
        self.scratch.resize(original.len(), 0.0);
        if let Some(scaling) = tensor.scaling() {
            self.factors.resize(original.len(), 0.0);
            scaling.factors((tensor.row_length(), tensor.rows()), first, &mut self.factors);
            self.scaled.clear();
            self.scaled.extend(original.iter().zip(&self.factors).map(|(weight, factor)| weight * factor));
        }
        Ok(())
    }

    fn error_of(&mut self, tensor: &Tensor, format: &'static Format, blocks: &[u8]) -> Result<SquaredError> {
        format.decode(blocks, &mut self.scratch)?;
        if tensor.scaling().is_some() {
            self.scratch.iter_mut().zip(&self.factors).for_each(|(weight, factor)| *weight /= factor);
        }
        Ok(SquaredError::between(&self.original, &self.scratch))
    }

    /// Checks that blocks about to be copied are finite, where they can be decoded.
    pub fn check(&mut self, tensor: &Tensor, first: u64, blocks: &[u8]) -> Result<()> {
        let format = tensor.format();
        if !format.can_decode() {
            return Ok(());
        }
        for (first, blocks) in (first..).step_by(BATCH_WEIGHTS).zip(blocks.chunks(format.bytes_for(BATCH_WEIGHTS))) {
            check_finite(tensor, first, decode(format, blocks, &mut self.original)?)?;
        }
        Ok(())
    }
}

/// The tensor as it would be written.
pub fn in_memory(tensor: &Tensor, encoding: &Encoding) -> Result<Blocks> {
    let format = encoding.format;
    let mut blocks = vec![0; format.bytes_for(tensor.weights() as usize)];
    let batches = blocks.par_chunks_mut(format.bytes_for(BATCH_WEIGHTS)).enumerate().with_min_len(8);
    let clamped = batches.map_init(<(Transcoder, Vec<u8>)>::default, |(transcoder, input), (index, output)| {
        let first = (index * BATCH_WEIGHTS) as u64;
        let input = tensor.unscaled().read_blocks(&(first..first + weights_in(format, output) as u64), input)?;
        Ok(transcoder.encode(tensor, first, input, encoding, output)?.clamped_blocks)
    });
    Ok(Blocks { clamped: clamped.sum::<Result<usize>>()?, tensor: tensor.with_blocks(format, blocks) })
}

fn weights_in(format: &Format, blocks: &[u8]) -> usize {
    blocks.len() / format.block_bytes() * format.block_weights()
}

fn decode<'a>(format: &'static Format, blocks: &[u8], weights: &'a mut Vec<f32>) -> Result<&'a [f32], CodecError> {
    weights.resize(weights_in(format, blocks), 0.0);
    format.decode(blocks, weights)?;
    Ok(weights)
}

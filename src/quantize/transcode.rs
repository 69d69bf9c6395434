//! Turning a stretch of one tensor into its new format, and measuring what that lost.

use std::ops::AddAssign;

use crate::format::measure::{SquaredError, first_beyond};
use crate::format::{CodecError, Effort, Format};

/// Weights handled at a time: a multiple of every tile, and small enough that the original and its
/// decoded copy stay in the L2 cache between the passes over them.
const BATCH_WEIGHTS: usize = 8192;

/// What happened to some weights. The error is that of the very bytes written, decoded again.
#[derive(Clone, Copy, Debug, Default)]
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

/// The importance of a row's columns, repeated so that any batch finds its own in one slice.
pub struct RepeatedImportance {
    values: Vec<f32>,
    row_length: u64,
}

impl RepeatedImportance {
    pub fn new(columns: &[f32]) -> Self {
        let values = columns.iter().copied().cycle().take(columns.len() + BATCH_WEIGHTS).collect();
        Self { values, row_length: columns.len() as u64 }
    }

    fn of(&self, first_weight: u64, count: usize) -> &[f32] {
        &self.values[(first_weight % self.row_length) as usize..][..count]
    }
}

/// How to encode a stretch of a tensor.
#[derive(Clone, Copy)]
pub struct Encoding<'a> {
    pub effort: Effort,
    pub importance: Option<&'a RepeatedImportance>,
    /// Where in the tensor the stretch starts.
    pub first_weight: u64,
}

/// One thread's working memory.
pub struct Transcoder {
    original: Vec<f32>,
    decoded: Vec<f32>,
}

impl Transcoder {
    pub fn new() -> Self {
        Self { original: vec![0.0; BATCH_WEIGHTS], decoded: vec![0.0; BATCH_WEIGHTS] }
    }

    /// Converts whole blocks. Indices in an error count from the start of `input`.
    pub fn convert(
        &mut self,
        (from, input): (&'static Format, &[u8]),
        (to, output): (&'static Format, &mut [u8]),
        encoding: Encoding<'_>,
    ) -> Result<Loss, CodecError> {
        let mut loss = Loss::default();
        let batches = input.chunks(from.bytes_for(BATCH_WEIGHTS)).zip(output.chunks_mut(to.bytes_for(BATCH_WEIGHTS)));
        for (batch, (input, output)) in batches.enumerate() {
            let original = decode(from, input, &mut self.original)?;
            let first_weight = encoding.first_weight + (batch * BATCH_WEIGHTS) as u64;
            let importance = encoding.importance.map(|importance| importance.of(first_weight, original.len()));
            let encoded =
                to.encode(original, importance, encoding.effort, output).map_err(|error| shifted(error, batch))?;
            let error = SquaredError::between(original, decode(to, output, &mut self.decoded)?);
            loss += Loss { error, clamped_blocks: encoded.clamped_blocks };
        }
        Ok(loss)
    }

    /// Checks that blocks about to be copied are finite, where they can be decoded.
    pub fn check(&mut self, format: &'static Format, blocks: &[u8]) -> Result<(), CodecError> {
        if !format.can_decode() {
            return Ok(());
        }
        for (batch, blocks) in blocks.chunks(format.bytes_for(BATCH_WEIGHTS)).enumerate() {
            if let Some((index, value)) = first_beyond(decode(format, blocks, &mut self.original)?, f32::MAX) {
                return Err(shifted(CodecError::NotFinite { index, value }, batch));
            }
        }
        Ok(())
    }
}

fn decode<'a>(format: &'static Format, blocks: &[u8], buffer: &'a mut [f32]) -> Result<&'a [f32], CodecError> {
    let weights = &mut buffer[..blocks.len() / format.block_bytes() * format.block_weights()];
    format.decode(blocks, weights)?;
    Ok(weights)
}

fn shifted(mut error: CodecError, batch: usize) -> CodecError {
    if let CodecError::NotFinite { index, .. } | CodecError::TooLarge { index, .. } = &mut error {
        *index += batch * BATCH_WEIGHTS;
    }
    error
}

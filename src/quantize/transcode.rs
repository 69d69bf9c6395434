//! Turning a stretch of one tensor into its new format, and measuring what that lost.

use std::ops::AddAssign;

use crate::format::measure::{SquaredError, first_beyond};
use crate::format::{CodecError, Effort, Format, registry};
use crate::model::importance::Columns;
use crate::model::reader::{DAMAGED, bad_weight};
use crate::model::{Model, Tensor};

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

/// How to encode a stretch of a tensor.
#[derive(Clone, Copy)]
pub struct Encoding<'a> {
    pub effort: Effort,
    pub columns: Option<&'a Columns>,
    /// Where in the tensor the stretch starts.
    pub first_weight: u64,
}

/// One thread's working memory.
pub struct Transcoder {
    original: Vec<f32>,
    decoded: Vec<f32>,
    importance: Vec<f32>,
}

impl Default for Transcoder {
    fn default() -> Self {
        let batch = || vec![0.0; BATCH_WEIGHTS];
        Self { original: batch(), decoded: batch(), importance: batch() }
    }
}

impl Transcoder {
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
            let columns = encoding.columns.filter(|_| to.is_quantized());
            let importance =
                columns.map(|columns| columns.for_run(first_weight, &mut self.importance[..original.len()]));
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

/// Says where in the model the weight is, for an error about the stretch of `tensor` from `first_weight`.
pub fn locate(error: CodecError, model: &Model, tensor: &Tensor, first_weight: u64) -> anyhow::Error {
    let (index, value, advice) = match error {
        CodecError::NotFinite { index, value } => (index, value, DAMAGED),
        CodecError::TooLarge { format, index, value } if *format == registry::F16 => {
            (index, value, ", beyond the range of f16, the type planned for it; bf16 and f32 can hold it")
        }
        CodecError::TooLarge { index, value, .. } => (index, value, ", beyond the range of the new type; use f32"),
        other => return other.into(),
    };
    bad_weight(model, tensor, first_weight + index as u64, value, advice)
}

//! What the registry says about one format, and the checked entry points to its codec.

use std::borrow::Cow;
use std::fmt;

use super::cache_rule::CacheRule;
use super::codebook::Scheme;
use super::codec::{DecodeFn, EncodeFn, Levels, PackFn, Request};
use super::fields::half_offsets;
use super::foreign::Foreign;
use super::product::Product;
use super::runtime::Runtimes;
use super::{Effort, Encoded, measure, shader, simd};
use crate::error::{Error, ErrorKind};

/// A way to store weights in blocks of fixed size: one row of the registry.
pub struct Format {
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) gguf_id: Option<u32>,
    pub(super) block_weights: usize,
    pub(super) block_bytes: usize,
    pub(super) decoder: Option<DecodeFn>,
    pub(super) encoder: Option<EncodeFn>,
    pub(super) codes: Option<Codes>,
    /// How the CPU multiplies by its blocks in integers, if it can.
    pub(crate) product: Option<Product>,
    /// Whether it loses so much that its encoder must know which columns matter.
    pub(crate) needs_importance: bool,
    /// For blocks stored in a rotated domain: takes whole blocks of inputs there.
    pub(crate) rotate_input: Option<fn(&mut [f32])>,
    /// `name:bytes` or `name:f16` for each field of a block, repeated until the block is full.
    pub(crate) fields: &'static str,
    /// Larger weights are refused. Block formats clamp their scale instead, and report that.
    pub(super) largest_weight: f32,
    /// What to write instead when a row is not a whole number of blocks.
    pub(crate) fallback: Option<&'static Format>,
    pub(crate) runtimes: Runtimes,
    pub(crate) shader: Option<shader::Shader>,
    /// How runtimes write it into a cache, if they do.
    pub(crate) cache_rule: Option<CacheRule>,
    /// In place of a decoder and an encoder of ours.
    pub(super) foreign: Option<&'static Foreign>,
}

/// How a format's codes can be chosen again, under the scales that a block has.
#[derive(Clone, Copy)]
pub enum Codes {
    /// One for each weight.
    Scalars(Levels, PackFn),
    /// One for several.
    Points(&'static Scheme),
}

/// Why weights could not be encoded or decoded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum CodecError {
    #[error("qtool has no encoder for {0}")]
    NoEncoder(&'static Format),
    #[error("qtool has no decoder for {0}")]
    NoDecoder(&'static Format),
    #[error("{weights} weights and {bytes} bytes are not the same whole number of {format} blocks")]
    Length { format: &'static Format, weights: usize, bytes: usize },
    #[error("weight {index} is {value}")]
    NotFinite { index: usize, value: f32 },
    #[error("weight {index} is {value}, too large for {format}")]
    TooLarge { format: &'static Format, index: usize, value: f32 },
    #[error("importance must be finite and not negative, and cover whole rows of whole blocks")]
    Importance,
    #[error("the codec of {format}: {cause}")]
    Foreign { format: &'static Format, cause: String },
}

impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        let kind = match error {
            CodecError::NoEncoder(_) | CodecError::NoDecoder(_) => ErrorKind::Unsupported,
            CodecError::NotFinite { .. } => ErrorKind::Damaged,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

impl Format {
    /// The name, in lower case.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The GGUF tensor type id, unless the format is never written to a GGUF.
    pub fn gguf_id(&self) -> Option<u32> {
        self.gguf_id
    }

    /// Weights in a block. A row must be a multiple of this.
    pub fn block_weights(&self) -> usize {
        self.block_weights
    }

    /// Bytes in a block.
    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// Stored bits for each weight, scales included.
    pub fn bits_per_weight(&self) -> f64 {
        (self.block_bytes * 8) as f64 / self.block_weights as f64
    }

    /// Whether [`Format::encode`] works.
    pub fn can_encode(&self) -> bool {
        self.encoder.is_some() || self.foreign.is_some_and(|foreign| foreign.can_encode)
    }

    /// Whether [`Format::decode`] works.
    pub fn can_decode(&self) -> bool {
        self.decoder.is_some() || self.foreign.is_some()
    }

    /// Decodes whole blocks. Any bytes are valid, though some decode to infinity or NaN.
    pub fn decode(&'static self, blocks: &[u8], weights: &mut [f32]) -> Result<(), CodecError> {
        if !self.can_decode() {
            return Err(CodecError::NoDecoder(self));
        }
        self.check_lengths(weights.len(), blocks.len())?;
        if let Some(decoder) = self.decoder {
            decoder(simd::level(), blocks, weights);
        }
        self.with_foreign(|foreign| foreign.codec.decode(blocks, weights))
    }

    /// Encodes whole blocks, to the same bytes on every CPU.
    ///
    /// `importance` says how much an error in each column matters, usually the mean square of the
    /// activations that meet it; `weights` then holds whole rows of that length. Where it is zero
    /// throughout a block, all of that block's weights count alike.
    pub fn encode(
        &'static self,
        weights: &[f32],
        importance: Option<&[f32]>,
        effort: Effort,
        blocks: &mut [u8],
    ) -> Result<Encoded, CodecError> {
        if !self.can_encode() {
            return Err(CodecError::NoEncoder(self));
        }
        self.check_lengths(weights.len(), blocks.len())?;
        if let Some(columns) = importance {
            let covers_rows = !columns.is_empty()
                && columns.len().is_multiple_of(self.block_weights)
                && weights.len().is_multiple_of(columns.len());
            if !covers_rows || !measure::all_finite_and_not_negative(columns) {
                return Err(CodecError::Importance);
            }
        }
        match measure::first_beyond(weights, self.largest_weight) {
            Some((index, value)) if value.is_finite() => Err(CodecError::TooLarge { format: self, index, value }),
            Some((index, value)) => Err(CodecError::NotFinite { index, value }),
            None => match self.encoder {
                Some(encoder) => Ok(encoder(simd::level(), Request { weights, importance, effort }, blocks)),
                None => self.with_foreign(|foreign| foreign.codec.encode(weights, blocks)).map(|()| Encoded::default()),
            },
        }
    }

    fn with_foreign(&'static self, work: impl FnOnce(&Foreign) -> Result<(), String>) -> Result<(), CodecError> {
        self.foreign.map_or(Ok(()), work).map_err(|cause| CodecError::Foreign { format: self, cause })
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.foreign.is_some()
    }

    /// None where only the encoder can make blocks.
    pub(crate) fn scales(&self) -> Option<shader::Scales> {
        let by_trial = || self.foreign?.scales((self.block_weights, self.block_bytes));
        self.shader.map(|shader| shader.scales).or_else(by_trial)
    }

    /// Whether weights share scales, as against being stored one by one.
    pub(crate) fn is_quantized(&self) -> bool {
        self.block_weights > 1
    }

    /// Takes whole blocks of weights or inputs to the domain in which codes stand for weights.
    pub(crate) fn to_code_domain<'a>(&self, values: &'a [f32]) -> Cow<'a, [f32]> {
        let mut values = Cow::from(values);
        if let Some(rotate) = self.rotate_input {
            rotate(values.to_mut());
        }
        values
    }

    /// Whether runtimes keep attention's keys and values in it.
    pub(crate) fn is_for_caches(&self) -> bool {
        self.shader.is_some_and(|shader| shader.key_cache)
    }

    /// For a format whose codes are points of a codebook.
    pub(crate) fn scheme(&self) -> Option<&'static Scheme> {
        if let Some(Codes::Points(scheme)) = self.codes { Some(scheme) } else { None }
    }

    /// Where a block has f16 scales and minima, in which its weights are linear. Empty for a format with other kinds of scale.
    pub(crate) fn scale_offsets(&self) -> Vec<usize> {
        let are_halves = self.shader.is_some_and(|shader| matches!(shader.scales, shader::Scales::Half));
        if self.is_quantized() && are_halves { half_offsets(self.fields, self.block_bytes) } else { Vec::new() }
    }

    /// On a CPU, llama.cpp rounds the inputs of a quantized matrix to 8 bits, in blocks of so many.
    pub(crate) fn input_block(&self) -> Option<usize> {
        self.is_quantized().then_some(if self.block_weights == 256 { 256 } else { 32 })
    }

    /// Whether qtool can put it in a GGUF.
    pub(crate) fn is_writable(&self) -> bool {
        self.can_encode() && self.gguf_id.is_some()
    }

    pub(crate) fn fits_row(&self, row_length: u64) -> bool {
        row_length.is_multiple_of(self.block_weights as u64)
    }

    /// The size of `weights` weights held in memory; they must fill whole blocks.
    pub(crate) fn bytes_for(&self, weights: usize) -> usize {
        weights / self.block_weights * self.block_bytes
    }

    /// Where these weights of a tensor start among its bytes, and their size; they must fill whole blocks.
    pub(crate) fn extent(&self, weights: &std::ops::Range<u64>) -> (u64, usize) {
        let start = weights.start / self.block_weights as u64 * self.block_bytes as u64;
        (start, self.bytes_for((weights.end - weights.start) as usize))
    }

    /// The size of `weights` weights in a file, or `None` if that overflows.
    pub(crate) fn stored_bytes(&self, weights: u64) -> Option<u64> {
        (weights / self.block_weights as u64).checked_mul(self.block_bytes as u64)
    }

    fn check_lengths(&'static self, weights: usize, bytes: usize) -> Result<(), CodecError> {
        if weights.is_multiple_of(self.block_weights) && self.bytes_for(weights) == bytes {
            Ok(())
        } else {
            Err(CodecError::Length { format: self, weights, bytes })
        }
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.foreign.map(|it| &it.origin) == other.foreign.map(|it| &it.origin)
    }
}

impl Eq for Format {}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

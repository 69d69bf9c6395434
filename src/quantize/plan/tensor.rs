//! One tensor of a plan: from the type that it is meant to have to the one that its rows allow.

use super::reason::Reason;
use crate::arch::Role;
use crate::arch::roles::is_read_by_row;
use crate::base::text::printable;
use crate::error::{Result, ensure};
use crate::format::{Format, registry};
use crate::model::Tensor;
use crate::quantize::encode::{Blocks, EncoderSettings, Encoding};

/// What a tensor's gain may be.
pub const GAINS: std::ops::RangeInclusive<f32> = 1.0..=1.5;

#[derive(Debug)]
pub struct PlannedTensor {
    pub source: Tensor,
    /// In the output, where pruning may have renumbered its layer.
    pub name: Vec<u8>,
    pub to: &'static Format,
    /// For the type that it was meant to have.
    pub reason: Reason,
    meant: &'static Format,
    /// What its weights are multiplied by before they are encoded, where the shrinking that comes of that loses sinks.
    pub gain: f32,
    /// Its bytes, if they have been worked out already.
    pub blocks: Option<Blocks>,
    /// Which of the plan's files it is in, and where.
    pub file: usize,
    pub offset: u64,
}

impl PlannedTensor {
    pub(super) fn new(
        source: &Tensor,
        output_name: Vec<u8>,
        (meant, reason): (&'static Format, Reason),
        allow_requantize: bool,
    ) -> Result<Self> {
        // q4_polar with QJL has no type id of its own, so it is written as f32.
        let first = if meant.gguf_id().is_none() { &registry::F32 } else { meant };
        let mut fallbacks = std::iter::successors(Some(first), |format| format.fallback);
        let to = fallbacks.find(|format| format.fits_row(source.row_length())).unwrap_or(&registry::F16);

        let (name, from) = (source.name(), source.unscaled().format());
        if from != to || source.scaling().is_some() {
            ensure!(
                from.can_decode(),
                Unsupported,
                "tensor {name} is {from}, which qtool can copy but not decode; start from the original"
            );
            ensure!(
                to.can_encode(),
                Unsupported + SetTensorType,
                "tensor {name} would be {to} ({reason}), which qtool cannot encode"
            );
            ensure!(
                !(from.is_quantized() && to.is_quantized()) || allow_requantize,
                Invalid + AllowRequantize,
                "tensor {name} is already quantized, as {from}, and quantizing it again to {to} loses quality twice"
            );
            ensure!(
                !would_abort(to, &name),
                Invalid,
                "tensor {name} is read by row, and the runtime for q4_polar aborts on that; \
                 give it another type, such as q5_k"
            );
        }
        Ok(Self {
            source: source.clone(),
            name: output_name,
            to,
            reason,
            meant,
            gain: 1.0,
            blocks: None,
            file: 0,
            offset: 0,
        })
    }

    pub fn name(&self) -> String {
        printable(&self.name)
    }

    pub(in crate::quantize) fn encoding(&self, settings: &EncoderSettings<'_>) -> Result<Encoding> {
        Ok(Encoding { gain: self.gain, ..settings.encoding(&self.source, self.to)? })
    }

    pub fn bytes(&self) -> u64 {
        self.to.stored_bytes(self.source.weights()).expect("shapes are bounded when they are read")
    }

    pub fn is_copied(&self) -> bool {
        self.source.format() == self.to && self.source.scaling().is_none()
    }

    /// As in llama-quantize, the embedding and the output matrix never do, since few importance matrices cover them.
    pub fn needs_importance(&self) -> bool {
        self.to.needs_importance
            && !self.is_copied()
            && !matches!(Role::from_name(&self.name()), Role::Embedding | Role::Output)
    }

    /// The type that the rows did not fit.
    pub fn fell_back_from(&self) -> Option<&'static Format> {
        Some(self.meant).filter(|meant| *meant != self.to && meant.gguf_id().is_some())
    }

    pub fn describe_fallback(&self) -> Option<String> {
        let (meant, to, row_length) = (self.fell_back_from()?, self.to, self.source.row_length());
        let block = meant.block_weights();
        Some(format!("fallback from {meant} to {to}: rows of {row_length} are not a multiple of its block of {block}"))
    }

    /// Why it has its type, in words.
    pub fn explain(&self) -> String {
        match self.describe_fallback() {
            Some(fallback) => format!("{}; {fallback}", self.reason),
            None if self.meant != self.to => "QJL is never written".into(),
            None => self.reason.to_string(),
        }
    }
}

/// The runtime for q4_polar cannot look rows up in it.
pub fn would_abort(format: &Format, name: &str) -> bool {
    *format == registry::Q4_POLAR && is_read_by_row(name)
}

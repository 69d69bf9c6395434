//! How one tensor is encoded.

use std::sync::Arc;

use super::bias::encode_without_bias;
use crate::calibrate::FirstInputs;

use crate::error::Result;
use crate::format::{CodecError, Effort, Encoded, Format};
use crate::model::Tensor;
use crate::model::importance::{Columns, Origin};
use crate::quantize::importance::ImportanceLookup;

/// What holds for every tensor of a run.
#[derive(Clone, Copy)]
pub struct EncoderSettings<'a> {
    pub effort: Effort,
    pub importance: &'a ImportanceLookup<'a>,
}

pub struct Encoding {
    pub format: &'static Format,
    pub effort: Effort,
    pub importance: Option<Arc<Columns>>,
    /// What the weights are multiplied by first, to make up for the format's shrinking them.
    pub gain: f32,
    /// Inputs whose mean should meet no error.
    pub first_inputs: Option<Arc<FirstInputs>>,
}

impl EncoderSettings<'_> {
    /// For a tensor that calibration does not reach.
    pub fn encoding(&self, tensor: &Tensor, format: &'static Format) -> Result<Encoding> {
        let measured = self.importance.known(tensor).filter(|columns| columns.origin != Origin::Estimated);
        let (importance, effort) = match (measured, self.effort) {
            _ if !format.is_quantized() => (None, self.effort),
            (Some(columns), Effort::Normal) if needs_more_starts(format, columns) => {
                (Some(columns.clone()), Effort::Max)
            }
            (Some(columns), effort) => (Some(columns.clone()), effort),
            // With no search, the bytes are the reference encoder's unless importance was measured.
            (None, Effort::Fast) => (None, Effort::Fast),
            (None, effort) => (self.importance.known_or_estimated(tensor, format)?, effort),
        };
        let cancels_bias = self.effort != Effort::Fast && format.is_quantized();
        let first_inputs = if cancels_bias { self.importance.first_inputs(tensor).cloned() } else { None };
        Ok(Encoding { format, effort, importance, gain: 1.0, first_inputs })
    }

    /// For a matrix whose inputs were measured.
    pub fn calibrated(&self, format: &'static Format, importance: Option<Arc<Columns>>) -> Encoding {
        Encoding { format, effort: self.effort, importance, gain: 1.0, first_inputs: None }
    }
}

/// Below 5 bits, the default search misses the scales that uneven importance calls for. A rotation evens importance out,
/// and after a probe or in a codebook the longer search gains little.
fn needs_more_starts(format: &Format, importance: &Columns) -> bool {
    let is_plain = format.rotate_input.is_none() && format.scheme().is_none();
    importance.origin == Origin::Measured && format.bits_per_weight() < 5.0 && is_plain
}

impl Encoding {
    /// Adds all that decides its bytes, apart from the weights and any feedback.
    pub fn fingerprint(&self, hash: &mut impl std::hash::Hasher) {
        hash.write(format!("{} {:?} {}", self.format, self.effort, self.gain).as_bytes());
        hash.write(self.first_inputs.as_ref().map_or(&[], |inputs| bytemuck::cast_slice(&inputs.means)));
        hash.write(self.importance.as_ref().map_or(&[], |columns| bytemuck::cast_slice(&columns.values)));
    }

    /// Encodes the tensor's weights from `first` on. `scratch` is as long as `weights`.
    pub fn encode(
        &self,
        tensor: &Tensor,
        first: u64,
        weights: &[f32],
        blocks: &mut [u8],
        scratch: &mut [f32],
    ) -> Result<Encoded, CodecError> {
        let importance = self.importance.as_ref().map(|columns| columns.for_run(tensor, first, scratch));
        let encode = |weights: &[f32], blocks: &mut [u8]| self.format.encode(weights, importance, self.effort, blocks);
        match &self.first_inputs {
            _ if self.gain != 1.0 => encode(&Vec::from_iter(weights.iter().map(|weight| weight * self.gain)), blocks),
            Some(inputs) => encode_without_bias(self.format, inputs, (first, weights), blocks, encode),
            None => encode(weights, blocks),
        }
    }

    /// Encodes runs of one length, which start at `starts` in the tensor.
    pub fn encode_sample(
        &self,
        tensor: &Tensor,
        starts: &[u64],
        weights: &[f32],
        blocks: &mut [u8],
    ) -> Result<Encoded, CodecError> {
        let importance = self.importance.as_ref().map(|columns| columns.for_runs(tensor, starts, weights.len()));
        self.format.encode(weights, importance.as_deref(), self.effort, blocks)
    }
}

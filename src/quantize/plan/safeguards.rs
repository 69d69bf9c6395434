//! Looking at a model's weights for tensors that a preset's types would harm, and giving those other types.

use rayon::prelude::*;

use super::sample::Sample;
use super::sensitivity::Sensitivity;
use super::{Plan, PlannedTensor, Preset, Reason, Safeguard, Safeguards};
use crate::arch::MatrixRoles;
use crate::arch::scale_tensors::can_add_scale;
use crate::error::{Result, ensure};
use crate::format::sample::typical_error;
use crate::format::{Effort, Format, registry};
use crate::model::Model;
use crate::quantize::encode::EncoderSettings;
use crate::quantize::importance::has_outliers;

/// A tensor that was trained for a binary or ternary type has less than this share of the type's usual error.
const ON_GRID: f64 = 0.25;
/// With a tensor scale, nvfp4 has a relative RMSE of 0.08 and f8_e4m3 one of 0.027.
const WITHOUT_SCALE: [(&Format, f64, &Format); 2] =
    [(&registry::NVFP4, 0.1, &registry::Q4_0), (&registry::F8_E4M3, 0.035, &registry::Q8_0)];

/// A preset's plan for a model.
pub struct Inspection<'a> {
    pub model: &'a Model,
    pub roles: &'a MatrixRoles<'a>,
    pub preset: &'a Preset,
    pub plan: &'a Plan,
    /// Whether the user wants every matrix in the base type, so that no other can be given.
    pub is_pure: bool,
}

/// Whether the type's own numbers have too little range for ordinary weights.
pub fn needs_tensor_scale(tensor: &PlannedTensor) -> bool {
    !tensor.is_copied() && WITHOUT_SCALE.iter().any(|(format, ..)| *format == tensor.to)
}

impl Inspection<'_> {
    /// Fails if the preset would ruin the model. `not_equalized` is why one that equalizes by default does not.
    pub fn safeguards(&self, not_equalized: Option<&str>, settings: &EncoderSettings<'_>) -> Result<Safeguards> {
        let mut safeguards = Safeguards::new();
        // A pure file at the fastest effort is asked for as the reference encoder's bytes.
        let is_reference = self.is_pure && settings.effort == Effort::Fast;
        if let Some(cause) = not_equalized
            && !is_reference
        {
            safeguards = self.outliers(cause)?;
        }
        if self.is_pure {
            return Ok(Safeguards::new());
        }
        safeguards.extend(self.input_rounding(settings)?);
        safeguards.extend(self.off_grid()?);
        safeguards.extend(self.missing_scales()?);
        Ok(safeguards)
    }

    /// llama.cpp rounds the inputs of q6_k in blocks of 256, where one huge input erases the rest. Those of q5_0 are rounded
    /// in blocks of 32, so it is at times both smaller and better for the output matrix.
    fn input_rounding(&self, settings: &EncoderSettings<'_>) -> Result<Safeguards> {
        let mut safeguards = Safeguards::new();
        for tensor in self.open().filter(|tensor| self.preset.is_ours() && *tensor.to == registry::Q6_K) {
            let (source, name) = (&tensor.source, tensor.name());
            let Some(importance) = settings.importance.known(source) else { continue };
            let sensitivity = Sensitivity::new(Sample::of(source)?, Some(importance), self.roles);
            let price = |format| settings.encoding(source, format).map(|encoding| sensitivity.price(&encoding));
            if price(&registry::Q5_0)? < price(tensor.to)? {
                safeguards.insert(name, (&registry::Q5_0, Safeguard::InputRounding));
            }
        }
        Ok(safeguards)
    }

    /// For a rotated preset in a model that is not equalized, with the `cause` of that. A rotation spreads error over every
    /// column of a block, so a matrix with huge inputs gets a type that can spare their columns.
    fn outliers(&self, cause: &str) -> Result<Safeguards> {
        let at_risk =
            self.those_with_the_base_type(|tensor| has_outliers(&tensor.source, &self.roles.get(&tensor.source)))?;
        let is_coarse = self.preset.base.bits_per_weight() < 4.0;
        // Experts have the inputs of the layers around them, and no marks that would tell which are at risk.
        let experts = self.open().filter(|tensor| self.roles.get(&tensor.source).is_routed && !at_risk.is_empty());
        let can_spare =
            if self.is_pure { at_risk.is_empty() } else { !self.are_most(at_risk.iter().copied().chain(experts)) };
        ensure!(
            !is_coarse || can_spare,
            Unsupported + SkipEqualizing,
            "{} would ruin this model unless it is equalized, and it cannot be: {cause}",
            self.preset.name()
        );
        Ok(replace(at_risk, if is_coarse { &registry::IQ4_NL } else { &registry::Q5_0 }, Safeguard::Outliers))
    }

    /// For nvfp4 and f8_e4m3.
    fn missing_scales(&self) -> Result<Safeguards> {
        let Some(&(format, limit, other)) = WITHOUT_SCALE.iter().find(|(format, ..)| *format == self.preset.base)
        else {
            return Ok(Safeguards::new());
        };
        let suffers = |tensor: &PlannedTensor| {
            Ok(!can_add_scale(self.model, &tensor.source, format)
                && tensor.source.sample_error(format)?.is_some_and(|error| error > limit))
        };
        Ok(replace(self.those_with_the_base_type(suffers)?, other, Safeguard::NoTensorScale))
    }

    /// For the binary and ternary presets, which fail unless most weights were trained for them.
    fn off_grid(&self) -> Result<Safeguards> {
        let format = self.preset.base;
        let is_binary_or_ternary = format.bits_per_weight() < 2.5 && format.scheme().is_none();
        let Some(usual) = is_binary_or_ternary.then(|| typical_error(format)).flatten() else {
            return Ok(Safeguards::new());
        };
        let is_off = |tensor: &PlannedTensor| {
            Ok(tensor.source.sample_error(format)?.is_some_and(|error| error > ON_GRID * usual))
        };
        let off_grid = self.those_with_the_base_type(is_off)?;
        ensure!(
            !self.are_most(off_grid.iter().copied()),
            Invalid + InsistOnType,
            "{format} is for {} models, and would ruin this one: {} and most other matrices were not trained for it",
            if *format == registry::Q1_0 { "binary" } else { "ternary" },
            off_grid[off_grid.len() - 1].name()
        );
        Ok(replace(off_grid, &registry::Q4_K, Safeguard::OffGrid))
    }

    /// The tensors that the preset converts, and no option decides.
    fn open(&self) -> impl Iterator<Item = &PlannedTensor> {
        let is_open = |tensor: &&PlannedTensor| {
            matches!(tensor.reason, Reason::BaseType | Reason::Mix { .. } | Reason::ReadByRow)
        };
        self.plan.tensors.iter().filter(is_open).filter(|tensor| !tensor.is_copied() && tensor.source.weights() > 0)
    }

    fn those_with_the_base_type(
        &self,
        test: impl Fn(&PlannedTensor) -> Result<bool> + Sync,
    ) -> Result<Vec<&PlannedTensor>> {
        let tensors = Vec::from_iter(self.open().filter(|tensor| tensor.to == self.preset.base));
        let results: Vec<_> = tensors.into_par_iter().map(|tensor| Ok(test(tensor)?.then_some(tensor))).collect();
        results.into_iter().filter_map(Result::transpose).collect()
    }

    /// By the weights of the layers, if there are layers: a small model's embedding can outweigh them all.
    fn are_most<'t>(&self, tensors: impl Iterator<Item = &'t PlannedTensor>) -> bool {
        let in_layer = |tensor: &&PlannedTensor| self.roles.get(&tensor.source).layer.is_some();
        let has_layers = self.open().any(|tensor| in_layer(&tensor));
        let weights =
            |tensor: &PlannedTensor| if in_layer(&tensor) || !has_layers { tensor.source.weights() } else { 0 };
        tensors.map(weights).sum::<u64>() > self.open().map(weights).sum::<u64>() / 2
    }
}

fn replace(tensors: Vec<&PlannedTensor>, format: &'static Format, why: Safeguard) -> Safeguards {
    tensors.into_iter().map(|tensor| (tensor.name(), (format, why))).collect()
}

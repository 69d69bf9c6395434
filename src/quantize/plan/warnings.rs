//! What a plan does that its user may not expect.

use super::layout::{PlannedFile, Split};
use super::options::PlanOptions;
use super::reason::{Reason, TypeOverride};
use super::rules::{RuleIndex, TypeRule};
use super::tensor::PlannedTensor;
use crate::arch::scale_tensors::has_scales_beyond_b9222;
use crate::format::registry;
use crate::forward::sinks::SinkLoss;
use crate::model::Metadata;
use crate::transform::is_equalized;

#[derive(Debug, PartialEq)]
pub enum PlanWarning {
    /// The input's q4_polar is decoded with the QJL correction.
    QjlInput,
    /// Why llama.cpp cannot load a tensor.
    BeyondLlamaCpp(String),
    /// It has `.scale` tensors that llama.cpp b9222 gets wrong.
    RecentScales,
    /// There is measured importance, and nothing is quantized.
    IdleImportance,
    OversizedShards {
        count: usize,
        largest: u64,
    },
    /// It has a rotated format and is not equalized; with the cause, if that was tried.
    NotEqualized(Option<String>),
    /// These are the preset's types, in a dry run of what would choose others.
    TypesToChoose,
    /// Why the run would be refused, in a dry run.
    WouldBeRefused(String),
    /// With the tensor that is most at fault, and whether the user chose its type.
    LostSinks {
        loss: SinkLoss,
        culprit: Option<(usize, bool)>,
    },
    /// Equalizing was asked for, and the input is equalized already or nothing would gain by it.
    IdleEqualizing {
        already: bool,
    },
    /// The labels of an earlier output of the run, and of this one.
    SameTensors([String; 2]),
    IdleOverride(TypeOverride),
    /// With the first tensor that it matches, for which something else decided.
    IdleRule {
        rule: TypeRule,
        shadowed_at: Option<usize>,
    },
}

pub fn find(
    metadata: &Metadata,
    tensors: &[PlannedTensor],
    files: &[PlannedFile],
    options: &PlanOptions,
    rules: &RuleIndex<'_>,
) -> Vec<PlanWarning> {
    let mut warnings = Vec::new();
    if tensors.iter().any(|tensor| *tensor.source.unscaled().format() == registry::Q4_POLAR_QJL) {
        warnings.push(PlanWarning::QjlInput);
    }
    warnings
        .extend(tensors.iter().filter_map(|tensor| tensor.source.beyond_llama_cpp()).map(PlanWarning::BeyondLlamaCpp));
    if has_scales_beyond_b9222(metadata.architecture(), &Vec::from_iter(tensors.iter().map(PlannedTensor::name))) {
        warnings.push(PlanWarning::RecentScales);
    }
    let is_scaled = tensors.iter().any(|tensor| tensor.source.scaling().is_some());
    if options.measured && !is_scaled && tensors.iter().all(|tensor| tensor.is_copied() || !tensor.to.is_quantized()) {
        warnings.push(PlanWarning::IdleImportance);
    }
    if options.expects_equalizing
        && tensors.iter().any(|tensor| !tensor.is_copied() && tensor.to.rotate_input.is_some())
        && !is_equalized(metadata)
    {
        warnings.push(PlanWarning::NotEqualized(None));
    }
    if let Split::MaxBytes(limit) | Split::IfOver(limit) = options.split {
        let oversized = || files.iter().map(|file| file.bytes).filter(|&bytes| bytes > limit);
        warnings.extend(
            oversized().max().map(|largest| PlanWarning::OversizedShards { count: oversized().count(), largest }),
        );
    }

    let decides = |reason: Reason| tensors.iter().any(|tensor| tensor.reason == reason);
    for (is_given, option) in [
        (options.embedding.is_some(), TypeOverride::Embedding),
        (options.output.is_some(), TypeOverride::Output),
        (options.leave_output, TypeOverride::LeaveOutput),
    ] {
        warnings.extend((is_given && !decides(Reason::Override(option))).then_some(PlanWarning::IdleOverride(option)));
    }
    warnings.extend(idle_rules(tensors, options, rules));
    warnings
}

fn idle_rules(tensors: &[PlannedTensor], options: &PlanOptions, index: &RuleIndex<'_>) -> Vec<PlanWarning> {
    // For each rule, the first tensor that it matches, and whether it decides any.
    let mut uses = vec![(None, false); options.rules.len()];
    for (place, tensor) in tensors.iter().enumerate() {
        for (number, rule) in index.matching(&tensor.name()) {
            uses[number].0.get_or_insert(place);
            uses[number].1 |= matches!(&tensor.reason, Reason::Rule(deciding) if deciding == rule);
        }
    }
    let idle = options.rules.iter().zip(uses).filter(|(_, (_, decides))| !decides);
    idle.map(|(rule, (shadowed_at, _))| PlanWarning::IdleRule { rule: rule.clone(), shadowed_at }).collect()
}

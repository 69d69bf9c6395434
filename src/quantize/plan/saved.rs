//! A plan in a file, so that a size target is measured once and many jobs agree on it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::tensor::GAINS;
use super::{Plan, PlanOptions, PlannedTensor, Reason, Split, TypeList};
use crate::arch::scale_tensors::scale_name;
use crate::base::text::{printable, size};
use crate::base::user_file;
use crate::calibrate::Probe;
use crate::error::{Context, Error, Result, bail, ensure, error};
use crate::format::Format;
use crate::transform::Scales;

/// Version 2 added `scales` and `probe`, 3 shards by their number of tensors, and 4 a tensor's `gain` and the `.scale` tensors
/// that a run adds. Each only added fields, so one struct reads them all.
const VERSION: u32 = 4;
/// Scales and a probe take four bytes for each column of each expert.
const MAX_BYTES: u64 = 400_000_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPlan {
    qtool_plan: u32,
    /// What the output's default name ends with.
    pub label: String,
    file_type: Option<u32>,
    pub split: Split,
    pub pruned_layers: BTreeSet<u64>,
    /// Whether it was made with an importance matrix, calibration or a probe.
    pub measured: bool,
    tensors: Vec<SavedTensor>,
    #[serde(default, skip_serializing_if = "Scales::is_empty")]
    pub scales: Scales,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedTensor {
    name: String,
    shape: Vec<u64>,
    to: String,
    #[serde(default)]
    reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gain: Option<f32>,
}

impl SavedPlan {
    pub fn new(plan: &Plan, label: &str, options: &PlanOptions, scales: &Scales, probe: Option<&Probe>) -> Self {
        let tensors = plan.tensors.iter().map(|tensor| SavedTensor {
            name: tensor.name(),
            shape: tensor.source.trimmed_shape().to_vec(),
            to: tensor.to.name().into(),
            reason: tensor.explain(),
            gain: Some(tensor.gain).filter(|&gain| gain != 1.0),
        });
        Self {
            qtool_plan: VERSION,
            label: label.into(),
            file_type: plan.file_type,
            split: options.split,
            pruned_layers: options.pruned_layers.clone(),
            measured: options.measured || probe.is_some(),
            tensors: tensors.collect(),
            scales: scales.clone(),
            probe: probe.cloned(),
        }
    }

    /// It refuses a plan that could not be read again.
    pub fn to_json(&self) -> Result<String> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        ensure!(
            json.len() as u64 <= MAX_BYTES,
            Invalid,
            "the plan takes {}, and may take {}",
            size(json.len() as u64),
            size(MAX_BYTES)
        );
        Ok(json)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let not_a_plan = || format!("{} is not a plan that qtool saved", path.display());
        let bytes = user_file::read_within(path, MAX_BYTES).context(path.display())?;
        let text = user_file::decode(&bytes).with_context(not_a_plan)?;
        let json: serde_json::Value = serde_json::from_str(&text).with_context(not_a_plan)?;
        let version = json["qtool_plan"].as_u64().ok_or_else(|| error!(Invalid, "{}", not_a_plan()))?;
        ensure!(
            (1..=VERSION.into()).contains(&version),
            Invalid,
            "{} is a plan of version {version}, from a newer qtool",
            path.display()
        );
        let plan = Self::deserialize(json).with_context(not_a_plan)?;
        let is_plain =
            plan.label.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character));
        ensure!(is_plain, Invalid, "{}: its label is not fit for a file name", path.display());
        let gains_are_sane = plan.tensors.iter().filter_map(|tensor| tensor.gain).all(|gain| GAINS.contains(&gain));
        ensure!(
            gains_are_sane,
            Invalid,
            "{}: a gain is not between {} and {}",
            path.display(),
            GAINS.start(),
            GAINS.end()
        );
        Ok(plan)
    }

    /// Of the tensors of `plan`, which was made from this one, those that have a `.scale` here.
    pub fn with_scales<'a>(&self, plan: &'a Plan) -> Vec<&'a PlannedTensor> {
        let names = BTreeSet::from_iter(self.tensors.iter().map(|tensor| &tensor.name));
        let has_scale = |tensor: &&PlannedTensor| self.qtool_plan >= 4 && names.contains(&scale_name(&tensor.name()));
        plan.tensors.iter().filter(has_scale).collect()
    }

    pub fn restore_gains(&self, plan: &mut Plan) {
        let gains = HashMap::<_, _>::from_iter(self.tensors.iter().map(|tensor| (&tensor.name, tensor.gain)));
        for tensor in plan.tensors.iter_mut().filter(|tensor| matches!(tensor.reason, Reason::Saved(_))) {
            tensor.gain = gains.get(&tensor.name()).copied().flatten().unwrap_or(1.0);
        }
    }

    pub fn types(&self) -> Result<TypeList> {
        let entry = |tensor: &SavedTensor| {
            let format = Format::by_name(&tensor.to).with_context(|| format!("the plan's tensor {:?}", tensor.name))?;
            Ok::<_, Error>((tensor.name.clone(), (format, Reason::Saved(printable(tensor.reason.as_bytes())))))
        };
        let types = self.tensors.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(TypeList { source: "the plan".into(), preset: None, file_type: self.file_type, types })
    }

    /// Fails unless `plan`, which was made from this one, has the very same tensors.
    pub fn check_model(&self, plan: &Plan) -> Result<()> {
        let saved: BTreeSet<_> = self.tensors.iter().map(|tensor| (tensor.name.clone(), &tensor.shape[..])).collect();
        let found: BTreeSet<_> =
            plan.tensors.iter().map(|tensor| (tensor.name(), tensor.source.trimmed_shape())).collect();
        match saved.symmetric_difference(&found).next() {
            Some((name, _)) => bail!(Invalid, "the plan is for another model: they differ in tensor {name:?}"),
            None => Ok(()),
        }
    }
}

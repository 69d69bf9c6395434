//! A plan in a file, so that a size target is measured once and many jobs agree on it.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Plan, PlanOptions, Reason, Split, TypeList};
use crate::error::{Context, Error, Result, bail, ensure, error};
use crate::format::Format;
use crate::text::printable;
use crate::user_file;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPlan {
    qtool_plan: u32,
    /// What the output's default name ends with.
    pub label: String,
    file_type: Option<u32>,
    pub split: Split,
    pub pruned_layers: BTreeSet<u64>,
    /// Whether it was made with an importance matrix or calibration.
    pub measured: bool,
    tensors: Vec<SavedTensor>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedTensor {
    name: String,
    shape: Vec<u64>,
    to: String,
    #[serde(default)]
    reason: String,
}

impl SavedPlan {
    pub fn new(plan: &Plan, label: &str, options: &PlanOptions) -> Self {
        let tensors = plan.tensors.iter().map(|tensor| SavedTensor {
            name: tensor.name(),
            shape: tensor.source.trimmed_shape().to_vec(),
            to: tensor.to.name().into(),
            reason: tensor.explain(),
        });
        Self {
            qtool_plan: VERSION,
            label: label.into(),
            file_type: plan.file_type,
            split: options.split,
            pruned_layers: options.pruned_layers.clone(),
            measured: options.measured,
            tensors: tensors.collect(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan has string keys") + "\n"
    }

    pub fn read(path: &Path) -> Result<Self> {
        let not_a_plan = || format!("{} is not a plan that qtool saved", path.display());
        let json: serde_json::Value = serde_json::from_str(&user_file::read_text(path)?).with_context(not_a_plan)?;
        let version = json["qtool_plan"].as_u64().ok_or_else(|| error!(Invalid, "{}", not_a_plan()))?;
        ensure!(
            version == u64::from(VERSION),
            Invalid,
            "{} is a plan of version {version}, from a newer qtool",
            path.display()
        );
        let plan = Self::deserialize(json).with_context(not_a_plan)?;
        let is_plain =
            plan.label.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character));
        ensure!(is_plain, Invalid, "{}: its label is not fit for a file name", path.display());
        Ok(plan)
    }

    pub fn types(&self) -> Result<TypeList> {
        let entry = |tensor: &SavedTensor| {
            let format = Format::by_name(&tensor.to).with_context(|| format!("the plan's tensor {:?}", tensor.name))?;
            Ok::<_, Error>((tensor.name.clone(), (format, Reason::Saved(printable(tensor.reason.as_bytes())))))
        };
        let types = self.tensors.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(TypeList { source: "the plan".into(), file_type: self.file_type, types })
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

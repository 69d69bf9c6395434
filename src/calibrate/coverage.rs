//! Matching an importance matrix's entries to a model's tensors.

use std::collections::BTreeSet;

use crate::arch::kept::reason_to_keep;
use crate::arch::roles::joined_or_apart;
use crate::arch::{MatrixRole, MatrixRoles};
use crate::base::text::{listing, plural};
use crate::error::{Result, bail, ensure};
use crate::model::importance::{Columns, Importance, Origin};
use crate::model::{Model, Tensor};

/// The entries that are of use for the model's matrices, under those matrices' names.
pub fn importance_for(model: &Model, entries: &Importance) -> Result<(Importance, Coverage)> {
    let mut unmatched = BTreeSet::from_iter(entries.iter().map(|(name, _)| name));
    let (roles, mut importance, mut coverage) = (MatrixRoles::of(model), Importance::default(), Coverage::default());
    for tensor in model.tensors() {
        let name = tensor.name();
        // Only a name that the model lacks stands for another, so a filter that drops an entry is not undone.
        let aliases = joined_or_apart(&name).filter(|other| model.tensor(other).is_none());
        let names = Vec::from_iter([name.clone()].into_iter().chain(aliases));
        for name in &names {
            unmatched.remove(name);
        }
        if reason_to_keep(tensor, model.metadata().architecture()).is_some() || tensor.weights() == 0 {
            continue;
        }
        let (entry, role) = (names.iter().find_map(|name| entries.get(name)), roles.get(tensor));
        if let Some(values) = coverage.check(tensor, &role, entry.map(|entry| entry.values.clone()))? {
            let columns = Columns::new(values, Origin::Measured);
            importance.insert(name, if role.is_looked_up { columns.with_floor() } else { columns });
        }
    }
    ensure!(
        !importance.is_empty(),
        Invalid,
        "none of its entries is for a tensor of this model: it has {}, and the model has {}",
        listing(unmatched.iter().copied().chain(&coverage.zeros), 2),
        listing(&coverage.uncovered, 2)
    );
    Ok((importance, Coverage { unmatched: unmatched.into_iter().cloned().collect(), ..coverage }))
}

/// Where an importance matrix and a model do not match, by tensor name.
#[derive(Default)]
pub struct Coverage {
    /// The matrices of layers that it has no entry for.
    pub uncovered: Vec<String>,
    unmatched: Vec<String>,
    zeros: Vec<String>,
    with_idle_experts: Vec<String>,
}

impl Coverage {
    fn check(&mut self, tensor: &Tensor, role: &MatrixRole, entry: Option<Vec<f32>>) -> Result<Option<Vec<f32>>> {
        let (name, columns, experts) = (tensor.name(), tensor.row_length(), tensor.experts());
        let mut values = match entry {
            Some(values) if values.len() as u64 == columns * experts => values,
            // llama.cpp has written entries for embeddings that count rows.
            Some(values) if !role.is_looked_up => {
                let needed = columns * experts;
                bail!(
                    Invalid,
                    "its entry for {name} has {} values, and the tensor needs {needed}; it is for another model",
                    values.len()
                )
            }
            _ => {
                if role.layer.is_some() {
                    self.uncovered.push(name);
                }
                return Ok(None);
            }
        };
        let all =
            |value: f32| values.chunks(columns as usize).filter(|expert| expert.iter().all(|&x| x == value)).count();
        if experts > 1 && all(0.0) + all(1.0) > 0 {
            self.with_idle_experts.push(format!("{name} ({} of {experts})", all(0.0) + all(1.0)));
        } else if all(0.0) > 0 {
            self.zeros.push(name);
        }
        // Left as zeros, they would make any error there look free.
        let experts = values.chunks_mut(columns as usize);
        experts.filter(|expert| expert.iter().all(|&x| x == 0.0)).for_each(|expert| expert.fill(1.0));
        Ok(Some(values))
    }

    /// `advice` follows the warning about uncovered tensors, which comes first.
    pub fn warnings(&self, advice: &str) -> Vec<String> {
        let kinds = [
            ("has no entry for", &self.uncovered, advice),
            ("has entries that match nothing in the model, for", &self.unmatched, ""),
            ("is all zeros for", &self.zeros, "; their columns count alike"),
            ("has experts that never ran, in", &self.with_idle_experts, "; their columns count alike"),
        ];
        let sentence = |(what, names, then): (&str, &Vec<String>, &str)| {
            format!("the importance matrix {what} {}: {}{then}", plural(names.len(), "tensor"), listing(names, 3))
        };
        kinds.into_iter().filter(|(_, names, _)| !names.is_empty()).map(sentence).collect()
    }
}

//! How much each column of each matrix matters, and reading that from an importance matrix.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::arch::kept::reason_to_keep;
use crate::arch::roles::{Role, joined_or_apart, layer_of};
use crate::error::{Result, bail, ensure};
use crate::format::measure::median;
use crate::model::imatrix::Imatrix;
use crate::model::{Model, Tensor};
use crate::text::{listing, plural};

#[derive(Clone, Default)]
pub struct Importance {
    /// By the tensor's name in the input.
    by_tensor: HashMap<Vec<u8>, Arc<Columns>>,
}

/// A value for each column, of each expert in turn.
#[derive(Clone)]
pub struct Columns {
    pub values: Vec<f32>,
    pub origin: Origin,
    row_length: u64,
    expert_weights: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// From weights and norms.
    Estimated,
    /// From running the model on a short sample.
    Probed,
    /// From running it on a user's text.
    Measured,
}

impl Importance {
    pub fn from_imatrix(model: &Model, imatrix: Imatrix) -> Result<(Self, Coverage)> {
        let mut unmatched = BTreeSet::from_iter(imatrix.entries.keys());
        let (entries, mut importance, mut coverage) = (&imatrix.entries, Self::default(), Coverage::default());
        for tensor in model.tensors() {
            let name = tensor.name();
            // Only a name that the model lacks stands for another, so a filter that drops an entry is not undone.
            let names =
                [name.clone()].into_iter().chain(joined_or_apart(&name).filter(|other| model.tensor(other).is_none()));
            let names = Vec::from_iter(names.filter(|name| entries.contains_key(name)));
            names.iter().for_each(|name| _ = unmatched.remove(name));
            let entry = names.first().map(|name| entries[name].clone());
            if reason_to_keep(tensor, model.metadata().architecture()).is_none()
                && tensor.weights() > 0
                && let Some(values) = coverage.check(tensor, entry)?
            {
                importance.insert(tensor, Columns::measured(tensor, values));
            }
        }
        ensure!(
            !importance.by_tensor.is_empty(),
            Invalid,
            "none of its entries is for a tensor of this model: it has {}, and the model has {}",
            listing(unmatched.iter().copied().chain(&coverage.zeros), 2),
            listing(&coverage.uncovered, 2)
        );
        Ok((importance, Coverage { unmatched: unmatched.into_iter().cloned().collect(), ..coverage }))
    }

    pub fn of(&self, tensor: &Tensor) -> Option<&Arc<Columns>> {
        self.by_tensor.get(&tensor.name)
    }

    /// Enters measured values for a matrix, or for one expert of a stack. An expert with no entry has ones.
    pub fn insert_expert(&mut self, tensor: &Tensor, expert: Option<usize>, values: Vec<f32>) {
        let Some(expert) = expert else { return self.insert(tensor, Columns::measured(tensor, values)) };
        let ones = || Arc::new(Columns::measured(tensor, vec![1.0; values.len() * tensor.experts() as usize]));
        let columns = Arc::make_mut(self.by_tensor.entry(tensor.name.clone()).or_insert_with(ones));
        columns.values[expert * values.len()..][..values.len()].copy_from_slice(&values);
    }

    /// Follows a matrix's inputs being divided by `factors`, which repeat for each expert if there are too few.
    pub fn divide_inputs(&mut self, tensor_name: &[u8], factors: &[f32]) {
        let values =
            self.by_tensor.get_mut(tensor_name).into_iter().flat_map(|columns| &mut Arc::make_mut(columns).values);
        values
            .zip(factors.iter().cycle())
            .for_each(|(value, factor)| *value = (*value / (factor * factor)).min(f32::MAX));
    }

    pub fn insert(&mut self, tensor: &Tensor, columns: Columns) {
        self.by_tensor.insert(tensor.name.clone(), Arc::new(columns));
    }
}

impl Columns {
    pub fn measured(tensor: &Tensor, values: Vec<f32>) -> Self {
        let is_looked_up = Role::of(&tensor.name()) == Role::Embedding;
        Self::new(tensor, if is_looked_up { with_floor(values) } else { values }, Origin::Measured)
    }

    pub fn probed(tensor: &Tensor, values: Vec<f32>) -> Self {
        Self { origin: Origin::Probed, ..Self::measured(tensor, values) }
    }

    pub fn estimated(tensor: &Tensor, values: Vec<f32>) -> Self {
        Self::new(tensor, values, Origin::Estimated)
    }

    fn new(tensor: &Tensor, values: Vec<f32>, origin: Origin) -> Self {
        Self {
            values,
            origin,
            row_length: tensor.row_length(),
            expert_weights: tensor.shape().iter().take(2).product(),
        }
    }

    /// The importance of as many weights from `first` as `buffer` holds, as an encoder takes it: one row's, if they
    /// are whole rows that share it, and otherwise each weight's, in `buffer`.
    pub fn for_run<'a>(&'a self, first: u64, buffer: &'a mut [f32]) -> &'a [f32] {
        let is_whole_rows = [first, buffer.len() as u64].iter().all(|weights| weights.is_multiple_of(self.row_length));
        if is_whole_rows && self.values.len() as u64 == self.row_length {
            return &self.values;
        }
        self.spread(first, buffer);
        buffer
    }

    /// The importance of `weights` weights, in runs of one length that start at `starts`.
    pub fn for_runs(&self, starts: &[u64], weights: usize) -> Vec<f32> {
        let mut values = vec![0.0; weights];
        starts.iter().zip(values.chunks_mut(weights / starts.len())).for_each(|(&start, run)| self.spread(start, run));
        values
    }

    /// Gives `out` the importance of each weight of the tensor, from `first` on.
    pub fn spread(&self, mut first: u64, mut out: &mut [f32]) {
        while !out.is_empty() {
            let (expert, column) = (first / self.expert_weights, first % self.row_length);
            let start = (expert * self.row_length % self.values.len() as u64 + column) as usize;
            let (part, rest) = out.split_at_mut(out.len().min((self.row_length - column) as usize));
            part.copy_from_slice(&self.values[start..][..part.len()]);
            (first, out) = (first + part.len() as u64, rest);
        }
    }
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
    fn check(&mut self, tensor: &Tensor, entry: Option<Vec<f32>>) -> Result<Option<Vec<f32>>> {
        let (name, columns, experts) = (tensor.name(), tensor.row_length(), tensor.experts());
        let mut values = match entry {
            Some(values) if values.len() as u64 == columns * experts => values,
            // llama.cpp has written entries for embeddings that count rows.
            Some(values) if Role::of(&name) != Role::Embedding => {
                let needed = columns * experts;
                bail!(
                    Invalid,
                    "its entry for {name} has {} values, and the tensor needs {needed}; it is for another model",
                    values.len()
                )
            }
            _ => {
                self.uncovered.extend(layer_of(&name).map(|_| name));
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

/// A tied matrix is also looked up, with no inputs to weigh it, so none of its columns may count for nothing.
pub fn with_floor(values: Vec<f32>) -> Vec<f32> {
    let floor = median(&values) / 4.0;
    values.into_iter().map(|value| (value + floor).min(f32::MAX)).collect()
}

//! How much each column of a matrix matters: from an importance matrix or, for the output, from the last norm.

use std::collections::HashMap;

use anyhow::{bail, ensure};

use super::imatrix::Imatrix;
use super::role::{Role, layer_of, reason_to_keep};
use super::{Model, Tensor};
use crate::text::{listing, plural};

#[derive(Default)]
pub struct Importance {
    /// By the tensor's name in the input.
    by_tensor: HashMap<Vec<u8>, Columns>,
}

/// A value for each column, of each expert in turn.
pub struct Columns {
    pub values: Vec<f32>,
    /// Whether they come from running the model.
    pub is_measured: bool,
    row_length: u64,
    expert_weights: u64,
}

impl Importance {
    /// Checks `imatrix` against the model, and guesses for what it does not cover. Also returns warnings.
    pub fn new(model: &Model, imatrix: Option<Imatrix>) -> anyhow::Result<(Self, Vec<String>)> {
        let architecture = model.metadata().text("general.architecture").unwrap_or_default();
        let is_given = imatrix.is_some();
        let mut entries = imatrix.unwrap_or_default().entries;
        let (mut importance, mut coverage) = (Self::default(), Coverage::default());
        let is_tied = model.is_tied();
        for tensor in model.tensors() {
            let entry = entries.remove(&tensor.name());
            if reason_to_keep(tensor, architecture).is_some() || tensor.weights() == 0 {
                continue;
            }
            let columns = match coverage.check(tensor, entry)? {
                Some(values) => Some(Columns::measured(tensor, values)),
                None => guess(model, tensor, is_tied).map(|values| Columns::guessed(tensor, values)),
            };
            importance.by_tensor.extend(columns.map(|columns| (tensor.name.clone(), columns)));
        }
        if !is_given {
            return Ok((importance, Vec::new()));
        }
        ensure!(coverage.covered > 0, "none of its entries is for a tensor of this model");
        Ok((importance, coverage.warnings(entries.into_keys().collect())))
    }

    pub fn of(&self, tensor: &Tensor) -> Option<&Columns> {
        self.by_tensor.get(&tensor.name)
    }

    pub fn insert(&mut self, tensor: &Tensor, columns: Columns) {
        self.by_tensor.insert(tensor.name.clone(), columns);
    }
}

impl Columns {
    pub fn measured(tensor: &Tensor, values: Vec<f32>) -> Self {
        let is_looked_up = Role::of(&tensor.name()) == Role::Embedding;
        Self::new(tensor, if is_looked_up { with_floor(values) } else { values }, true)
    }

    pub fn guessed(tensor: &Tensor, values: Vec<f32>) -> Self {
        Self::new(tensor, values, false)
    }

    fn new(tensor: &Tensor, values: Vec<f32>, is_measured: bool) -> Self {
        Self {
            values,
            is_measured,
            row_length: tensor.row_length(),
            expert_weights: tensor.shape.iter().take(2).product(),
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

#[derive(Default)]
struct Coverage {
    covered: usize,
    uncovered: Vec<String>,
    zeros: Vec<String>,
    with_idle_experts: Vec<String>,
}

impl Coverage {
    fn check(&mut self, tensor: &Tensor, entry: Option<Vec<f32>>) -> anyhow::Result<Option<Vec<f32>>> {
        let (name, columns, experts) = (tensor.name(), tensor.row_length(), tensor.shape.get(2).copied().unwrap_or(1));
        let mut values = match entry {
            Some(values) if values.len() as u64 == columns * experts => values,
            // llama.cpp has written entries for embeddings that count rows.
            Some(values) if Role::of(&name) != Role::Embedding => {
                let needed = columns * experts;
                bail!(
                    "its entry for {name} has {} values, and the tensor needs {needed}; it is for another model",
                    values.len()
                )
            }
            _ => {
                self.uncovered.extend(layer_of(&name).map(|_| name));
                return Ok(None);
            }
        };
        self.covered += 1;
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

    fn warnings(self, unmatched: Vec<String>) -> Vec<String> {
        let safer = self.uncovered.first().and_then(|name| name.splitn(3, '.').last()).unwrap_or_default();
        let advice =
            format!("; they are fitted without it, so consider more bits for them, as with --tensor-type {safer}=q6_k");
        let kinds = [
            ("has no entry for", &self.uncovered, advice.as_str()),
            ("has entries that match nothing in the model, for", &unmatched, ""),
            ("is all zeros for", &self.zeros, "; their columns count alike"),
            ("has experts that never ran, in", &self.with_idle_experts, "; their columns count alike"),
        ];
        let sentence = |(what, names, then): (&str, &Vec<String>, &str)| {
            format!("the importance matrix {what} {}: {}{then}", plural(names.len(), "tensor"), listing(names, 3))
        };
        kinds.into_iter().filter(|(_, names, _)| !names.is_empty()).map(sentence).collect()
    }
}

/// The output matrix multiplies normalised values times the last norm's gains, so the square of a
/// gain estimates its column's importance. Those can differ a hundredfold: in GPT-2, a few such
/// columns cause as much divergence as all the layers together.
fn guess(model: &Model, tensor: &Tensor, is_tied: bool) -> Option<Vec<f32>> {
    let norm = (Role::in_model(&tensor.name(), is_tied) == Role::Output).then(|| model.tensor("output_norm.weight"))?;
    let norm = norm.filter(|norm| norm.weights() == tensor.row_length())?;
    // A damaged norm is reported when it is copied.
    let gains = model.weights(norm).ok().filter(|gains| gains.iter().all(|gain| gain.abs() < 1e18))?;
    Some(with_floor(gains.iter().map(|gain| gain * gain).collect()))
}

/// Keeps every column in play: a tied matrix is also looked up, with no inputs to weigh it.
fn with_floor(values: Vec<f32>) -> Vec<f32> {
    let floor = median(&values) / 4.0;
    values.into_iter().map(|value| (value + floor).min(f32::MAX)).collect()
}

pub fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}

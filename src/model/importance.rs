//! How much each column of each matrix matters: the mean square of the inputs that it meets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Tensor;
use crate::format::measure::median;

/// By tensor name. An importance matrix and a saved probe are this in a file.
#[derive(Clone, Default)]
pub struct Importance(BTreeMap<String, Arc<Columns>>);

#[derive(Clone)]
pub struct Columns {
    /// One for each column, of each expert in turn. If there are too few for a stack, its experts share them.
    pub values: Vec<f32>,
    /// How many tokens met each expert, or one count for them all. Empty if they were not counted.
    pub tokens: Vec<f32>,
    pub origin: Origin,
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
    pub fn of(&self, tensor: &Tensor) -> Option<&Arc<Columns>> {
        self.get(&tensor.name())
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Columns>> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Arc<Columns>)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, name: String, columns: Columns) {
        self.0.insert(name, Arc::new(columns));
    }

    /// The entry of this name, which is first made by `new` if there is none.
    pub fn entry(&mut self, name: String, new: impl FnOnce() -> Columns) -> &mut Columns {
        Arc::make_mut(self.0.entry(name).or_insert_with(|| Arc::new(new())))
    }

    pub fn retain(&mut self, keeps: impl Fn(&str, &Columns) -> bool) {
        self.0.retain(|name, columns| keeps(name, columns));
    }

    /// With the entries of `other` for the tensors that have none here.
    pub fn filled_from(&self, other: &Self) -> Self {
        Self(other.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    /// Follows a matrix's inputs being divided by `factors`, which repeat for each expert if there are too few.
    pub fn divide_inputs(&mut self, name: &str, factors: &[f32]) {
        let Some(columns) = self.0.get_mut(name) else { return };
        for (value, factor) in Arc::make_mut(columns).values.iter_mut().zip(factors.iter().cycle()) {
            *value = (*value / (factor * factor)).min(f32::MAX);
        }
    }
}

impl Columns {
    pub fn new(values: Vec<f32>, origin: Origin) -> Self {
        Self { values, tokens: Vec::new(), origin }
    }

    /// For a tied matrix. It is also looked up, with no inputs to weigh it, so none of its columns may count for nothing.
    pub fn with_floor(mut self) -> Self {
        let floor = median(&self.values) / 4.0;
        self.values.iter_mut().for_each(|value| *value = (*value + floor).min(f32::MAX));
        self
    }

    /// The importance of as many of the tensor's weights from `first` as `buffer` holds, as an encoder takes it: one row's,
    /// if they are whole rows that share it, and otherwise each weight's, in `buffer`.
    pub fn for_run<'a>(&'a self, tensor: &Tensor, first: u64, buffer: &'a mut [f32]) -> &'a [f32] {
        let length = tensor.row_length();
        let is_whole_rows = first.is_multiple_of(length) && (buffer.len() as u64).is_multiple_of(length);
        if is_whole_rows && self.values.len() as u64 == length {
            return &self.values;
        }
        self.spread(tensor, first, buffer);
        buffer
    }

    /// The importance of `weights` of the tensor's weights, in runs of one length that start at `starts`.
    pub fn for_runs(&self, tensor: &Tensor, starts: &[u64], weights: usize) -> Vec<f32> {
        let mut values = vec![0.0; weights];
        for (&start, run) in starts.iter().zip(values.chunks_mut(weights / starts.len())) {
            self.spread(tensor, start, run);
        }
        values
    }

    /// Gives `out` the importance of each weight of the tensor, from `first` on.
    pub fn spread(&self, tensor: &Tensor, mut first: u64, mut out: &mut [f32]) {
        let (row_length, expert_weights) = (tensor.row_length(), tensor.shape().iter().take(2).product::<u64>());
        while !out.is_empty() {
            let (expert, column) = (first / expert_weights, first % row_length);
            let start = (expert * row_length % self.values.len() as u64 + column) as usize;
            let (part, rest) = out.split_at_mut(out.len().min((row_length - column) as usize));
            part.copy_from_slice(&self.values[start..][..part.len()]);
            (first, out) = (first + part.len() as u64, rest);
        }
    }
}

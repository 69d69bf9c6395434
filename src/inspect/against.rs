//! How far a model is from its original, whichever tool made it.

use std::collections::{HashMap, HashSet};
use std::ops::AddAssign;

use serde::Serialize;

use crate::arch::scale_tensors::scale_of;
use crate::base::text::printable;
use crate::error::Result;
use crate::format::measure::{Agreement, SquaredError};
use crate::model::importance::{Columns, Importance};
use crate::model::reader::{Reader, sum_pieces};
use crate::model::{Entry, Inventory, Metadata, Model, Scaling, Tensor};
use crate::transform::unequalized;

pub struct Comparison {
    /// By tensor name.
    pub errors: HashMap<Vec<u8>, TensorError>,
    pub overall_rel_rmse: f64,
    pub is_weighted: bool,
    /// Tensors whose error could not be measured, as sentences.
    pub tensor_differences: Vec<String>,
    pub metadata_differences: Vec<String>,
}

/// Where either side is not finite, or the original is all zeros and the copy is not, `rel_rmse` is infinite.
#[derive(Clone, Copy, Serialize)]
pub struct TensorError {
    pub rel_rmse: f64,
    /// With each weight counted by its importance, where that is measured.
    pub weighted_rel_rmse: Option<f64>,
    pub max_abs_error: f32,
    pub cosine: f64,
}

#[derive(Default)]
struct Sums {
    plain: Agreement,
    weighted: SquaredError,
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.plain += other.plain;
        self.weighted += other.weighted;
    }
}

impl Comparison {
    /// Of the tensors whose names `selected` accepts. Any equalizing is undone first, and any `.scale` applied.
    pub fn new(
        copy: &Inventory,
        original: &Inventory,
        importance: &Importance,
        selected: &dyn Fn(&[u8]) -> bool,
    ) -> Result<Self> {
        let models = (unequalized(&copy.model)?, unequalized(&original.model)?);
        let scales: HashSet<_> = [&models.0, &models.1]
            .into_iter()
            .flat_map(|model| model.tensors().iter().filter_map(|matrix| Some(&scale_of(model, matrix)?.name[..])))
            .collect();
        let selected = |name: &[u8]| selected(name) && !scales.contains(name);
        let mut originals: HashMap<_, _> = original.entries.iter().map(|entry| (&entry.name, entry)).collect();
        let (mut errors, mut tensor_differences, mut overall) = (HashMap::new(), Vec::new(), SquaredError::default());
        for entry in copy.entries.iter().filter(|entry| selected(&entry.name)) {
            match pair(entry, originals.remove(&entry.name)) {
                Ok((ours, theirs)) => {
                    let (ours, theirs) = (&as_multiplied(&models.0, ours)?, &as_multiplied(&models.1, theirs)?);
                    let columns = importance.of(theirs).map(AsRef::as_ref);
                    let sums = measure(ours, theirs, columns)?;
                    overall += sums.plain.squared;
                    errors.insert(entry.name.clone(), sums.error(columns.is_some()));
                }
                Err(difference) => tensor_differences.push(format!("tensor {} {difference}", printable(&entry.name))),
            }
        }
        let lost = original.entries.iter().filter(|entry| selected(&entry.name) && originals.contains_key(&entry.name));
        tensor_differences
            .extend(lost.map(|entry| format!("tensor {} is only in the original", printable(&entry.name))));
        let metadata_differences = metadata_differences(copy.model.metadata(), original.model.metadata());
        let is_weighted = errors.values().any(|error| error.weighted_rel_rmse.is_some());
        Ok(Self {
            errors,
            is_weighted,
            overall_rel_rmse: not_nan(overall.rel_rmse()),
            tensor_differences,
            metadata_differences,
        })
    }

    /// What fails a limit on the relative RMSE. A tensor that could not be measured does.
    pub fn beyond(&self, limit: f64) -> Vec<String> {
        let over = self.errors.iter().filter(|(_, error)| error.rel_rmse > limit);
        let mut problems: Vec<_> = over
            .map(|(name, error)| {
                format!("tensor {} has a relative RMSE of {:.4}, above {limit}", printable(name), error.rel_rmse)
            })
            .collect();
        problems.sort();
        [problems, self.tensor_differences.clone()].concat()
    }
}

/// The model's tensor of the same name, times its `.scale`.
fn as_multiplied(model: &Model, tensor: &Tensor) -> Result<Tensor> {
    let tensor = model.tensor(&tensor.name()).unwrap_or(tensor);
    let scale = match scale_of(model, tensor) {
        Some(scale) if tensor.weights() > 0 => scale,
        _ => return Ok(tensor.clone()),
    };
    let columns = scale.to_vec()?.into_iter().flat_map(|scale| vec![scale; tensor.row_length() as usize]).collect();
    Ok(tensor.clone().scaled(Scaling { rows: Vec::new(), columns }).expect("it can be decoded"))
}

fn pair<'a>(copy: &'a Entry, original: Option<&'a Entry>) -> Result<(&'a Tensor, &'a Tensor), String> {
    let original = original.ok_or("is not in the original")?;
    let (ours, theirs) = copy.tensor.as_ref().zip(original.tensor.as_ref()).ok_or("cannot be read on both sides")?;
    if ours.trimmed_shape() != theirs.trimmed_shape() {
        return Err(format!("has the shape {:?}, and {:?} in the original", ours.shape(), theirs.shape()));
    }
    match [ours, theirs].into_iter().find(|tensor| !tensor.format().can_decode()) {
        Some(tensor) => Err(format!("is {}, which qtool does not decode", tensor.format())),
        None => Ok((ours, theirs)),
    }
}

fn measure(copy: &Tensor, original: &Tensor, columns: Option<&Columns>) -> Result<Sums> {
    sum_pieces(copy.weights(), |(ours, theirs, importance): &mut (Reader, Reader, Vec<f32>), range| {
        let (ours, theirs) = (ours.decode(copy, &range)?, theirs.decode(original, &range)?);
        let weighted = columns.map(|columns| {
            importance.resize(ours.len(), 0.0);
            columns.spread(original, range.start, importance);
            SquaredError::weighted(theirs, ours, importance)
        });
        Ok(Sums { plain: Agreement::between(theirs, ours), weighted: weighted.unwrap_or_default() })
    })
}

impl Sums {
    fn error(&self, is_weighted: bool) -> TensorError {
        TensorError {
            rel_rmse: not_nan(self.plain.squared.rel_rmse()),
            weighted_rel_rmse: is_weighted.then(|| not_nan(self.weighted.rel_rmse())),
            max_abs_error: self.plain.largest_error,
            cosine: self.plain.cosine(),
        }
    }
}

/// A NaN would pass every limit.
fn not_nan(error: f64) -> f64 {
    if error.is_nan() { f64::INFINITY } else { error }
}

fn metadata_differences(copy: &Metadata, original: &Metadata) -> Vec<String> {
    let mut originals: HashMap<_, _> = original.iter().collect();
    let mut differences = Vec::new();
    for (key, value) in copy.iter() {
        match originals.remove(key) {
            None => differences.push(format!("key {} is new", printable(key))),
            Some(before) if before != value => differences.push(format!("key {} has changed", printable(key))),
            Some(_) => {}
        }
    }
    let lost = original.iter().filter(|(key, _)| originals.contains_key(key));
    differences.extend(lost.map(|(key, _)| format!("key {} is only in the original", printable(key))));
    differences
}

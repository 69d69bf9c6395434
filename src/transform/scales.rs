//! The scales of an equalized model: applying them, recording them in its metadata, and undoing them.
//!
//! At each site, column `j` of every consumer is multiplied by `s[j]`, and output `j` of the producer is divided by it.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::arch::roles::{LORA_A, adapted_matrix};
use crate::arch::{Network, Producer, SiteKind, SiteTable, from_eighths};
use crate::base::text::printable;
use crate::error::{Context, Result, ensure, error};
use crate::model::importance::Importance;
use crate::model::{Metadata, Model, Scaling, Tensor, Value};

/// What the keys start with. There is one for each kind of site, an array of i8, and a scale is `2^(entry / 8)`.
pub const SCALE_KEYS: &str = "qtool.equalize.";

/// In an adapter for an equalized model: a hash of that model's scales.
const ADAPTER_KEY: &str = "adapter.qtool.equalized_for";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scales(pub(super) SiteTable);

impl Scales {
    /// Those that a model records; empty unless it is equalized.
    pub fn of(metadata: &Metadata) -> Result<Self> {
        let read = |(key, value): (&[u8], &Value)| {
            let kind = SiteKind::ALL.into_iter().find(|(_, name)| key[SCALE_KEYS.len()..] == *name.as_bytes())?.0;
            let Value::Array(entries) = value else { return None };
            let entries = entries.iter().map(|entry| if let Value::I8(entry) = entry { Some(entry) } else { None });
            Some((kind, entries.collect::<Option<_>>()?))
        };
        let kinds: Option<Vec<_>> =
            metadata.iter().filter(|(key, _)| key.starts_with(SCALE_KEYS.as_bytes())).map(read).collect();
        let kinds =
            kinds.ok_or_else(|| error!(Unsupported, "its {SCALE_KEYS}* keys are damaged, or from a newer qtool"))?;
        Ok(Self(SiteTable::from_kinds(kinds)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `model` must not be equalized already.
    pub fn apply(&self, model: &Model) -> Result<Model> {
        let mut metadata = model.metadata().clone();
        self.record(&mut metadata);
        Ok(model.derive(metadata, self.scaled_tensors(model, 1)?))
    }

    /// An adapter for the original of `model`, which has these scales, as one for `model` itself.
    pub fn apply_to_adapter(&self, adapter: &Model, model: &Model) -> Result<Model> {
        let mut metadata = adapter.metadata().clone();
        if !self.is_empty() {
            metadata.set(ADAPTER_KEY, self.digest());
        }
        Ok(adapter.derive(metadata, self.scaled_factors(adapter, model, 1)?))
    }

    /// The reverse, for an adapter that was made so. Any other is for the original already.
    pub fn undo_in_adapter(&self, adapter: Model, model: &Model) -> Result<Model> {
        let Some(digest) = adapter.metadata().get(ADAPTER_KEY) else { return Ok(adapter) };
        ensure!(*digest == self.digest(), Invalid, "it was converted for an equalized model, and fits no other");
        let mut metadata = adapter.metadata().clone();
        metadata.retain(|key| key != ADAPTER_KEY.as_bytes());
        Ok(adapter.derive(metadata, self.scaled_factors(&adapter, model, -1)?))
    }

    /// A matrix's columns are those of its first factor, and its rows those of its second.
    fn scaled_factors(&self, adapter: &Model, model: &Model, power: i32) -> Result<Vec<Tensor>> {
        let scalings = self.scalings(model, power)?;
        let scaled = |factor: &Tensor| {
            let name = factor.name();
            let matrix = adapted_matrix(&name).and_then(|matrix| model.tensor(matrix));
            let Some((matrix, scaling)) = matrix.and_then(|matrix| Some((matrix, scalings.get(&matrix.name)?))) else {
                return Some(factor.clone());
            };
            if name.ends_with(LORA_A) {
                let fits = (factor.row_length(), factor.experts()) == (matrix.row_length(), matrix.experts());
                if !fits {
                    return None;
                }
                factor.clone().scaled(Scaling { columns: scaling.columns.clone(), rows: Vec::new() })?.decoded()
            } else {
                factor.clone().scaled(Scaling { rows: scaling.rows.clone(), columns: Vec::new() })?.decoded()
            }
        };
        adapter
            .tensors()
            .iter()
            .map(scaled)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Invalid, "it was made for another model"))
    }

    fn digest(&self) -> Value {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        self.0.kinds().for_each(|(_, entries)| hash.update(bytemuck::cast_slice(entries)));
        Value::U64(hash.digest())
    }

    pub fn without_layers(&self, model: &Model, layers: &BTreeSet<u64>) -> Result<Self> {
        Ok(Self(self.0.without_layers(&Network::of(model)?, layers)?))
    }

    /// In place of any that `metadata` has.
    pub fn record(&self, metadata: &mut Metadata) {
        metadata.retain(|key| !key.starts_with(SCALE_KEYS.as_bytes()));
        for (kind, entries) in self.0.kinds() {
            metadata.set(
                &format!("{SCALE_KEYS}{}", kind.name()),
                Value::array(entries.iter().map(|&entry| Value::I8(entry))),
            );
        }
    }

    /// From the importance of the model without these scales to that of `model`, which has them.
    pub fn apply_to_importance(&self, importance: &mut Importance, model: &Model) -> Result<()> {
        self.scale_importance(importance, model, 1)
    }

    pub fn undo_in_importance(&self, importance: &mut Importance, model: &Model) -> Result<()> {
        self.scale_importance(importance, model, -1)
    }

    fn scale_importance(&self, importance: &mut Importance, model: &Model, power: i32) -> Result<()> {
        for (name, scaling) in self.scalings(model, power)? {
            importance.divide_inputs(&printable(&name), &scaling.columns);
        }
        Ok(())
    }

    fn scaled_tensors(&self, model: &Model, power: i32) -> Result<Vec<Tensor>> {
        let mut scalings = self.scalings(model, power)?;
        let scaled = |tensor: &Tensor| match scalings.remove(&tensor.name) {
            Some(scaling) => tensor.clone().scaled(scaling).expect("a network's tensors can be decoded"),
            None => tensor.clone(),
        };
        Ok(model.tensors().iter().map(scaled).collect())
    }

    /// By tensor name, with every scale raised to `power`.
    fn scalings(&self, model: &Model, power: i32) -> Result<HashMap<Vec<u8>, Scaling>> {
        let mut scalings = HashMap::<_, Scaling>::new();
        if self.is_empty() {
            return Ok(scalings);
        }
        let network = Network::of(model)?;
        for (id, entries) in self.0.sites(&network)? {
            let site = network.site(id);
            let Some(producer) = &site.producer else { continue };
            if entries.iter().all(|&entry| entry == 0) {
                continue;
            }
            let factors = |entries: &[i8], power: i32| -> Vec<_> {
                entries.iter().map(|&entry| from_eighths(power * i32::from(entry))).collect()
            };
            for consumer in site.all_consumers() {
                scalings.entry(consumer.name.clone()).or_default().columns = factors(entries, power);
            }
            let mut outputs = vec![0; producer.outputs()];
            entries.iter().enumerate().for_each(|(column, &entry)| outputs[producer.output_for(column)] = entry);
            let inverses = factors(&outputs, -power);
            match producer {
                Producer::Norm(norm) => {
                    for vector in [&norm.gain].into_iter().chain(&norm.bias) {
                        scalings.entry(vector.name.clone()).or_default().columns = inverses.clone();
                    }
                }
                Producer::Rows { linear, .. } => {
                    let mut rows = vec![1.0; linear.weight.rows() as usize];
                    linear.all_rows().zip(inverses).for_each(|(row, inverse)| rows[row] = inverse);
                    linear
                        .bias
                        .iter()
                        .for_each(|bias| scalings.entry(bias.name.clone()).or_default().columns = rows.clone());
                    scalings.entry(linear.weight.name.clone()).or_default().rows = rows;
                }
            }
        }
        Ok(scalings)
    }
}

pub fn is_equalized(metadata: &Metadata) -> bool {
    metadata.iter().any(|(key, _)| key.starts_with(SCALE_KEYS.as_bytes()))
}

/// The model with the tensors that it had before it was equalized, if it was.
pub fn unequalized(model: &Model) -> Result<Model> {
    let undo = || Scales::of(model.metadata())?.scaled_tensors(model, -1);
    let tensors = undo().with_context(|| format!("{}: cannot undo its equalizing", model.path().display()))?;
    let mut metadata = model.metadata().clone();
    metadata.retain(|key| !key.starts_with(SCALE_KEYS.as_bytes()));
    Ok(model.derive(metadata, tensors))
}

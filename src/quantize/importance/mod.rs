//! The importance that a run encodes with: measured where it is, and otherwise estimated from the model itself.

mod estimate;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

pub use estimate::has_outliers;

use crate::arch::MatrixRoles;
use crate::base::lock::locked;
use crate::calibrate::FirstInputs;
use crate::error::Result;
use crate::format::Format;
use crate::model::importance::{Columns, Importance};
use crate::model::{Model, Tensor};

pub struct ImportanceLookup<'a> {
    pub roles: MatrixRoles<'a>,
    measured: &'a Importance,
    first_inputs: Option<&'a Arc<FirstInputs>>,
    for_output: Importance,
    /// By tensor name. An estimate is made by the first thread to ask, and freed when the last has finished with it.
    for_layers: HashMap<&'a [u8], Mutex<Weak<Columns>>>,
}

impl<'a> ImportanceLookup<'a> {
    pub fn new(model: &'a Model, measured: &'a Importance, first_inputs: Option<&'a Arc<FirstInputs>>) -> Self {
        let (roles, mut for_output, mut for_layers) = (MatrixRoles::of(model), Importance::default(), HashMap::new());
        for tensor in model.tensors().iter().filter(|tensor| measured.of(tensor).is_none()) {
            let role = &roles.get(tensor);
            if let Some(columns) = estimate::for_output(model, tensor, role) {
                for_output.insert(tensor.name(), columns);
            } else if estimate::is_layer_matrix(tensor, role) {
                for_layers.insert(&tensor.name[..], Mutex::default());
            }
        }
        Self { roles, measured, first_inputs, for_output, for_layers }
    }

    /// If they are this matrix's.
    pub fn first_inputs(&self, tensor: &Tensor) -> Option<&Arc<FirstInputs>> {
        self.first_inputs.filter(|inputs| inputs.matrix == tensor.name)
    }

    /// What is known without reading the tensor: a measurement, or for the output matrix the last norm's gains.
    pub fn known(&self, tensor: &Tensor) -> Option<&Arc<Columns>> {
        self.measured.of(tensor).or(self.for_output.of(tensor))
    }

    /// What is known or else, if it would help `format`, an estimate from a sample of the tensor's rows.
    pub fn known_or_estimated(&self, tensor: &Tensor, format: &Format) -> Result<Option<Arc<Columns>>> {
        let known = self.known(tensor);
        if known.is_some() || !estimate::helps(format) {
            return Ok(known.cloned());
        }
        if let Some(inputs) = self.first_inputs(tensor) {
            return Ok(Some(Arc::clone(&inputs.squares)));
        }
        let Some(shared) = self.for_layers.get(&tensor.name[..]) else { return Ok(None) };
        let mut shared = locked(shared);
        let columns = match shared.upgrade() {
            Some(columns) => columns,
            None => Arc::new(estimate::for_layer(tensor, &self.roles.get(tensor))?),
        };
        *shared = Arc::downgrade(&columns);
        Ok(Some(columns))
    }
}

//! The weights that a backend has loaded: mapped for the CPU, or uploaded to a GPU.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::base::lock::locked;
use crate::error::Result;
use crate::model::{Tensor, TensorId};

/// A tensor, and a range of its weights. An entry holds a clone of the tensor, so that no other can come to have its id.
type Key = (TensorId, Range<u64>);

pub struct LoadedWeights<T>(Mutex<HashMap<Key, (Tensor, Arc<T>)>>);

impl<T> LoadedWeights<T> {
    /// Calls `load` unless that has been done.
    pub fn get(&self, tensor: &Tensor, weights: Range<u64>, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let (mut all, key) = (locked(&self.0), (tensor.id(), weights));
        if let Some((_, loaded)) = all.get(&key) {
            return Ok(Arc::clone(loaded));
        }
        let loaded = Arc::new(load()?);
        all.insert(key, (tensor.clone(), Arc::clone(&loaded)));
        Ok(loaded)
    }

    pub fn clear(&self) {
        locked(&self.0).clear();
    }
}

impl<T> Default for LoadedWeights<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

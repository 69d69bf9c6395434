//! From the gradients at matrices and norms to those by the logarithms of their scales and gains.

use std::collections::{BTreeMap, HashMap};

use crate::arch::{Linear, Norm};
use crate::error::Result;
use crate::forward::backward::{GradientObserver, Product, slabs};
use crate::forward::{Shaped, TrainingBackend, strips};
use crate::model::{Tensor, TensorId};

pub struct ScaleGradients<'a, B: TrainingBackend> {
    backend: &'a B,
    /// The tensors that are trained, each with its sums once it has any: for a matrix, those for each of a block's scales.
    sums: HashMap<TensorId, (&'a Tensor, Vec<B::Matrix>)>,
}

impl<'a, B: TrainingBackend> ScaleGradients<'a, B> {
    pub fn new(backend: &'a B, trained: &'a [Tensor]) -> Self {
        Self { backend, sums: trained.iter().map(|tensor| (tensor.id(), (tensor, Vec::new()))).collect() }
    }

    /// By tensor name, in the order of its scales or its gains.
    pub fn finish(self) -> Result<BTreeMap<Vec<u8>, Vec<f32>>> {
        let mut all = BTreeMap::new();
        for (tensor, sums) in self.sums.into_values().filter(|(_, sums)| !sums.is_empty()) {
            let parts = sums.iter().map(|sums| self.backend.to_vec(sums)).collect::<Result<Vec<_>>>()?;
            let mut values = vec![0.0; parts.len() * parts[0].len()];
            for (index, part) in parts.iter().enumerate() {
                values[index..].iter_mut().step_by(parts.len()).zip(part).for_each(|(value, sum)| *value = *sum);
            }
            all.insert(tensor.name.clone(), values);
        }
        Ok(all)
    }
}

impl<B: TrainingBackend> GradientObserver<B::Matrix> for ScaleGradients<'_, B> {
    fn product(&mut self, &Product { linear, inputs, of_outputs, .. }: &Product<'_, B::Matrix>) -> Result<()> {
        let (backend, Some((tensor, sums))) = (self.backend, self.sums.get_mut(&linear.weight.id())) else {
            return Ok(());
        };
        let parts =
            Vec::from_iter(tensor.parts_by_scale().into_iter().map(|weight| Linear { weight, ..linear.clone() }));
        let blocks = linear.inputs() / tensor.format().block_weights();
        sums.resize_with(parts.len(), || backend.zeros(blocks, tensor.rows() as usize));
        for rows in slabs(linear) {
            let of_weights = backend.fast_product([inputs.whole(), of_outputs.some_rows(rows.clone()).transposed()]);
            for (part, sums) in parts.iter().zip(&mut *sums) {
                let weights = backend.decode(part, rows.clone())?;
                backend.add_dots([of_weights.whole(), weights.whole()], sums, linear.rows.start + rows.start);
            }
        }
        Ok(())
    }

    fn norm(&mut self, norm: &Norm, inputs: &B::Matrix, gradient: &B::Matrix) -> Result<()> {
        let (backend, Some((_, sums))) = (self.backend, self.sums.get_mut(&norm.gain.id())) else { return Ok(()) };
        let (width, outputs) =
            (norm.gain.weights() as usize, backend.norm(&Norm { bias: None, ..norm.clone() }, inputs)?);
        sums.resize_with(1, || backend.zeros(1, width));
        // A norm over heads has the same gains for each.
        for head in strips(inputs.rows(), width) {
            backend.add_dots(
                [&outputs, gradient].map(|values| values.some_rows(head.clone()).transposed()),
                &mut sums[0],
                0,
            );
        }
        Ok(())
    }
}

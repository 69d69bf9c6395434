//! A checkpoint's tensors under GGUF's names and in its layouts, as their family lists them.

use std::collections::HashMap;

use crate::arch::{Family, Layout, Renamed};
use crate::error::{Result, ensure, error};
use crate::model::Tensor;

/// Keeps the checkpoint's order. Shapes are checked afterwards, against the network.
pub fn convert<'a>(tensors: impl Iterator<Item = &'a Tensor>, family: &Family, head_width: u64) -> Result<Vec<Tensor>> {
    // For each tensor of the GGUF, its one part or its experts.
    let (mut parts, mut indices) = (Vec::<Vec<_>>::new(), HashMap::new());
    for tensor in tensors {
        let (theirs, shape) = (tensor.name(), tensor.shape());
        let renames = family.checkpoint.rename(&theirs);
        ensure!(!renames.is_empty(), Unsupported, "tensor {theirs} is not part of a {}", family.name);
        for Renamed { name, layout, expert } in renames {
            let converted = lay_out(tensor.clone(), layout, head_width).ok_or_else(|| {
                error!(Damaged, "tensor {theirs} is {} {shape:?}, which does not fit the config", tensor.format())
            })?;
            let index = *indices.entry(name.clone()).or_insert(parts.len());
            parts.resize_with(parts.len().max(index + 1), Vec::new);
            parts[index].push((expert, converted.renamed(&name)));
        }
    }
    parts.into_iter().map(join).collect()
}

fn lay_out(tensor: Tensor, layout: Layout, head_width: u64) -> Option<Tensor> {
    let (is_vector, rows) = (tensor.shape().len() == 1, tensor.shape().get(1).copied().unwrap_or(0));
    let tensor = match layout {
        Layout::Same => tensor,
        Layout::Transposed if is_vector => tensor,
        Layout::Transposed => tensor.transposed()?,
        Layout::RopeNeighbours => {
            tensor.gather_rows(head_width, (0..head_width).map(|row| row / 2 + row % 2 * (head_width / 2)))?
        }
        Layout::FirstHalf => tensor.gather_rows(rows, 0..rows / 2)?,
        Layout::SecondHalf => tensor.gather_rows(rows, rows / 2..rows)?,
        Layout::Float32 => return tensor.decoded(),
    };
    // llama.cpp takes norms and biases only as f32.
    if is_vector { tensor.decoded() } else { Some(tensor) }
}

fn join(mut parts: Vec<(Option<usize>, Tensor)>) -> Result<Tensor> {
    parts.sort_by_key(|(expert, _)| *expert);
    let name = parts[0].1.name();
    if parts[0].0.is_none() {
        ensure!(parts.len() == 1, Damaged, "it has tensor {name} under two names");
        return Ok(parts.swap_remove(0).1);
    }
    if let Some(missing) = (0..parts.len()).find(|&expert| parts[expert].0 != Some(expert)) {
        return Err(error!(Damaged, "it has no expert {missing} for {name}"));
    }
    Tensor::stack(parts.into_iter().map(|(_, expert)| expert).collect())
        .ok_or_else(|| error!(Damaged, "the experts of {name} differ in shape or type"))
}

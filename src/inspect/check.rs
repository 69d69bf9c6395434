//! What llama.cpp would reject, or a user would regret, beyond a tensor table that makes no sense.

use std::ops::AddAssign;

use super::holes::first_hole;
use crate::arch::diffusion::is_diffusion;
use crate::check::{self, Header};
use crate::error::Result;
use crate::format::measure::first_beyond;
use crate::model::reader::{Reader, sum_pieces};
use crate::model::{Container, Inventory, Model, Tensor, gguf};

/// Reads every weight.
pub fn problems(inventory: &Inventory, header: Option<&Header<'_>>) -> Result<Vec<String>> {
    let model = &inventory.model;
    let is_gguf = inventory.container == Container::Gguf;
    let mut problems = match header {
        Some(header) => header.problems.iter().cloned().chain(first_gap(model)).collect(),
        None => check::of_keys(model.metadata()),
    };
    for tensor in model.tensors() {
        if is_gguf && !is_diffusion(model.metadata().architecture()) {
            problems.extend(tensor.beyond_llama_cpp());
        }
        if tensor.format().can_decode() {
            problems.extend(first_not_finite(tensor)?);
        }
    }
    if !model.is_adapter() && model.metadata().text("general.type") != Some("imatrix") {
        problems.extend(first_hole(model)?);
    }
    Ok(problems)
}

/// llama.cpp wants each file's tensors in table order, with nothing between them but padding.
fn first_gap(model: &Model) -> Option<String> {
    let alignment = gguf::alignment(model.metadata());
    let follows = |[a, b]: &&[Tensor; 2]| {
        let (first, next) = (a.place(), b.place());
        first.file != next.file || (first.offset + a.bytes()).checked_next_multiple_of(alignment) == Some(next.offset)
    };
    let [_, stray] = model.tensors().array_windows().find(|pair| !follows(pair))?;
    Some(format!("tensor {} does not directly follow the one before it, which llama.cpp requires", stray.name()))
}

/// The first of its kind in a tensor.
#[derive(Default)]
struct First(Option<(u64, f32)>);

impl AddAssign for First {
    fn add_assign(&mut self, later: Self) {
        self.0 = self.0.or(later.0);
    }
}

fn first_not_finite(tensor: &Tensor) -> Result<Option<String>> {
    let First(found) = sum_pieces(tensor.weights(), |reader: &mut Reader, range| {
        let found = first_beyond(reader.decode(tensor, &range)?, f32::MAX);
        Ok(First(found.map(|(index, value)| (range.start + index as u64, value))))
    })?;
    let (columns, cause) =
        (tensor.row_length(), if tensor.format().is_quantized() { ", from a scale that is not finite" } else { "" });
    Ok(found.map(|(index, value)| {
        format!("tensor {}, row {}, column {} is {value}{cause}", tensor.name(), index / columns, index % columns)
    }))
}

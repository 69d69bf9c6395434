//! Guessing, with no text, which inputs of a layer's matrix are huge.
//!
//! A few inputs of most matrices are tens of times the rest, and an error in their columns counts by
//! the square of that. Training leaves two marks on those columns: their weights are of an unusual
//! size, most often small, and so is the gain of the norm before them.

use std::sync::{Arc, Mutex, Weak};

use crate::format::Format;
use crate::model::importance::{Columns, median};
use crate::model::reader::Reader;
use crate::model::role::{Role, layer_of};
use crate::model::{Model, Tensor};

/// Rows are sampled in a few runs, so that a cold disk seeks little.
const RUNS: u64 = 12;
const RUN_ROWS: u64 = 16;
/// Far above any real layer's, and it bounds the memory.
const MAX_COLUMNS: u64 = 1 << 18;
/// Relative to an ordinary column. A wrong guess then costs the rest of its group little.
const MOST_IMPORTANCE: f32 = 256.0;

/// One tensor's guess, made by the first thread to ask and dropped by the last to use it.
#[derive(Default)]
pub struct SharedGuess(Mutex<Weak<Option<Columns>>>);

impl SharedGuess {
    pub fn get(&self, model: &Model, tensor: &Tensor) -> anyhow::Result<Arc<Option<Columns>>> {
        let mut shared = self.0.lock().expect("nothing panics with the lock");
        let guess = shared.upgrade().map_or_else(|| guess(model, tensor).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&guess);
        Ok(guess)
    }
}

/// With fewer levels a group pays dearly for sparing one column, with more there is little error to
/// move, and a rotation spreads each column over its block.
pub fn suits(format: &Format) -> bool {
    (2.5..8.0).contains(&format.bits_per_weight()) && format.rotate_input.is_none()
}

/// The gains of the norm that feeds a matrix. A damaged norm is reported when it is copied.
pub fn gains_before(model: &Model, tensor: &Tensor) -> Option<Vec<f32>> {
    let name = tensor.name();
    let norm = match Role::of(&name) {
        Role::Query | Role::Key | Role::Value => "attn_norm",
        Role::Up | Role::Gate => "ffn_norm",
        _ => return None,
    };
    let norm = model.tensor(&format!("blk.{}.{norm}.weight", layer_of(&name)?))?;
    (norm.weights() == tensor.row_length()).then(|| model.weights(norm).ok())?
}

fn guess(model: &Model, tensor: &Tensor) -> anyhow::Result<Option<Columns>> {
    let role = Role::of(&tensor.name());
    let is_in_a_layer = !matches!(role, Role::Output | Role::Embedding | Role::Other);
    // Each expert has inputs of its own, and a short matrix is too small a sample.
    let &[columns, rows] = tensor.trimmed_shape() else { return Ok(None) };
    if !is_in_a_layer || rows < RUNS * RUN_ROWS || !(1..=MAX_COLUMNS).contains(&columns) {
        return Ok(None);
    }
    // The powers were chosen by the error under measured importance, on GPT-2 and two sizes of SmolLM2.
    let mut importance: Vec<_> = relative(column_energies(model, tensor)?)
        .map(|energy| if energy < 1.0 { (energy * energy).recip() } else { energy })
        .collect();
    let squared_gains = gains_before(model, tensor).unwrap_or_default().iter().map(|gain| gain * gain).collect();
    for (importance, square) in importance.iter_mut().zip(relative(squared_gains)) {
        *importance *= match role {
            _ if square < 1.0 => (square + 0.05).recip().max(1.0),
            Role::Up | Role::Gate => square,
            _ => square * square,
        };
    }
    importance.iter_mut().for_each(|importance| *importance = importance.min(MOST_IMPORTANCE));
    Ok(Some(Columns::guessed(tensor, importance)))
}

/// Each column's share of the sampled rows' squared weights, every row counting alike.
fn column_energies(model: &Model, tensor: &Tensor) -> anyhow::Result<Vec<f32>> {
    let (columns, rows) = (tensor.row_length(), tensor.shape[1]);
    let (mut reader, mut energies) = (Reader::default(), vec![0.0; columns as usize]);
    for first in (0..RUNS).map(|run| run * (rows / RUNS)) {
        let run = reader.decode(model, tensor, &(first * columns..(first + RUN_ROWS) * columns))?;
        for row in run.chunks(columns as usize) {
            let share = sum_of_squares(row).recip();
            if share.is_normal() {
                energies.iter_mut().zip(row).for_each(|(energy, weight)| *energy += weight * weight * share);
            }
        }
    }
    Ok(energies)
}

/// In independent parts, which the compiler can vectorise without changing the result.
fn sum_of_squares(row: &[f32]) -> f32 {
    let mut parts = [0.0; 16];
    for weights in row.chunks(parts.len()) {
        parts.iter_mut().zip(weights).for_each(|(part, weight)| *part += weight * weight);
    }
    parts.iter().sum()
}

/// As multiples of their median; ones, if that is zero or overflows.
fn relative(values: Vec<f32>) -> impl Iterator<Item = f32> {
    let typical = if values.is_empty() { 0.0 } else { median(&values) };
    values.into_iter().map(move |value| if typical.is_normal() { value / typical } else { 1.0 })
}

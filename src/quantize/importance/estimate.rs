//! Estimating importance with no text, from the weights and the norms.
//!
//! A few inputs of most matrices are tens of times the rest, and an error in their columns counts by
//! the square of that. Training leaves two marks on those columns: their weights are of an unusual
//! size, most often small, and so is the gain of the norm before them.

use crate::arch::kept::reason_to_keep;
use crate::arch::{MatrixRole, Role};
use crate::error::Result;
use crate::format::Format;
use crate::format::measure::median;
use crate::model::importance::{Columns, Origin};
use crate::model::reader::Reader;
use crate::model::{Model, Tensor};

/// Rows are sampled in a few runs, so that a cold disk seeks little.
const RUNS: u64 = 12;
const RUN_ROWS: u64 = 16;
/// So many still show a column that is far from the rest.
const FEWEST_ROWS: u64 = 4 * RUNS;
/// Far above any real layer's, and it bounds the memory.
const MAX_COLUMNS: u64 = 1 << 18;
/// Relative to an ordinary column. A wrong estimate then costs the rest of its group little.
const MOST_IMPORTANCE: f32 = 256.0;
/// The mean importance above which a few columns count for more than all the others.
const UNEVEN: f32 = 3.0;

/// Estimated importance helps only between 2.5 and 8 bits a weight, and never a rotated format. Below that range,
/// favouring one column costs the rest of its group too much, and above it the error is too small to matter. A rotation
/// spreads each column over its whole block.
pub fn helps(format: &Format) -> bool {
    (2.5..8.0).contains(&format.bits_per_weight()) && format.rotate_input.is_none()
}

/// The output matrix multiplies normalised values times the last norm's gains, so the square of a gain estimates its
/// column's importance. Those can differ a hundredfold: in GPT-2, a few such columns cause as much divergence as all the
/// layers together.
pub fn for_output(model: &Model, tensor: &Tensor, role: &MatrixRole) -> Option<Columns> {
    let is_output = role.role == Role::Output;
    if !is_output || tensor.weights() == 0 || reason_to_keep(tensor, model.metadata().architecture()).is_some() {
        return None;
    }
    let gains = gains_before(role).filter(|gains| gains.iter().all(|gain| gain.abs() < 1e18))?;
    Some(Columns::new(gains.iter().map(|gain| gain * gain).collect(), Origin::Estimated).with_floor())
}

/// The gains of the norm that feeds a matrix. A damaged norm is reported when it is copied.
fn gains_before(role: &MatrixRole) -> Option<Vec<f32>> {
    role.input_gains.as_ref()?.to_vec().ok()
}

/// Whether [`for_layer`] is worth encoding with. It is not for a matrix with too few rows to sample.
pub fn is_layer_matrix(tensor: &Tensor, role: &MatrixRole) -> bool {
    has_marks(tensor, role) && tensor.rows() >= RUNS * RUN_ROWS
}

/// Experts have none, since each has inputs of its own. Nor has the first attention's output, whose small columns are not
/// those that a first token needs.
fn has_marks(tensor: &Tensor, role: &MatrixRole) -> bool {
    let has_role = match role.role {
        Role::Output | Role::Embedding | Role::Other => false,
        Role::AttentionOutput | Role::RecurrentOutput => role.layer != Some(0),
        _ => true,
    };
    has_role && matches!(tensor.trimmed_shape(), &[1..=MAX_COLUMNS, rows] if rows >= FEWEST_ROWS)
}

/// Whether its weights and its norm show inputs that are far larger than the rest. A down matrix needs only one, since
/// that is where a massive activation enters the stream.
pub fn has_outliers(tensor: &Tensor, role: &MatrixRole) -> Result<bool> {
    if !has_marks(tensor, role) {
        return Ok(false);
    }
    let values = for_layer(tensor, role)?.values;
    let is_massive = role.role == Role::Down && values.contains(&MOST_IMPORTANCE);
    Ok(is_massive || values.iter().sum::<f32>() > UNEVEN * values.len() as f32)
}

pub fn for_layer(tensor: &Tensor, role: &MatrixRole) -> Result<Columns> {
    // The powers were chosen by the error under measured importance, on GPT-2 and two sizes of SmolLM2.
    let mut importance: Vec<_> = relative(column_energies(tensor)?)
        .map(|energy| if energy < 1.0 { (energy * energy).recip() } else { energy })
        .collect();
    let squared_gains = gains_before(role).unwrap_or_default().iter().map(|gain| gain * gain).collect();
    for (importance, square) in importance.iter_mut().zip(relative(squared_gains)) {
        *importance *= match role.role {
            _ if square < 1.0 => (square + 0.05).recip().max(1.0),
            Role::Up | Role::Gate => square,
            _ => square * square,
        };
    }
    importance.iter_mut().for_each(|importance| *importance = importance.min(MOST_IMPORTANCE));
    Ok(Columns::new(importance, Origin::Estimated))
}

/// Each column's share of the sampled rows' squared weights, every row counting alike.
fn column_energies(tensor: &Tensor) -> Result<Vec<f32>> {
    let (columns, rows) = (tensor.row_length(), tensor.rows());
    let (mut reader, mut energies) = (Reader::default(), vec![0.0; columns as usize]);
    for first in (0..RUNS).map(|run| run * (rows / RUNS)) {
        let run = reader.decode(tensor, &(first * columns..(first + RUN_ROWS.min(rows / RUNS)) * columns))?;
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

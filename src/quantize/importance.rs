//! How much each column of a matrix matters, where the model itself tells.

use crate::format::measure::first_beyond;
use crate::model::role::Role;
use crate::model::{Model, ModelError, Tensor};

/// The output matrix multiplies normalised values times the last norm's gains, so the square of a
/// gain estimates its column's importance. Those can differ a hundredfold: in GPT-2, a few such
/// columns cause as much divergence as all the layers together.
pub fn guess(model: &Model, tensor: &Tensor) -> Result<Option<Vec<f32>>, ModelError> {
    let is_output = match Role::of(&tensor.name()) {
        Role::Embedding => model.is_tied(),
        role => role == Role::Output,
    };
    let norm = is_output
        .then(|| model.tensor("output_norm.weight"))
        .flatten()
        .filter(|norm| norm.weights() == tensor.row_length());
    let Some(norm) = norm else { return Ok(None) };

    let (mut bytes, mut gains) = (vec![0; norm.bytes() as usize], vec![0.0; norm.weights() as usize]);
    model.read(norm, 0, &mut bytes)?;
    // A damaged norm is reported when it is copied.
    if gains.is_empty() || norm.format().decode(&bytes, &mut gains).is_err() || first_beyond(&gains, 1e18).is_some() {
        return Ok(None);
    }
    // The floor keeps every column in play: a tied matrix is also looked up, with no gains before it.
    let mut squares: Vec<_> = gains.iter().map(|gain| gain * gain).collect();
    let floor = *squares.select_nth_unstable_by(gains.len() / 2, f32::total_cmp).1 / 4.0;
    Ok(Some(gains.iter().map(|gain| gain * gain + floor).collect()))
}

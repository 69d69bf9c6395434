//! What rounding takes from a site's statistics.

use crate::calibrate::Statistics;
use crate::forward::{ForwardPass, TrainingBackend};
use crate::model::importance::{Columns, Origin};

pub fn damping_at<B: TrainingBackend>(pass: &ForwardPass<'_, B>, statistics: &Statistics<'_, B::Matrix>) -> f32 {
    statistics.hessian.damping(pass.network.is_looked_up(statistics.point.site))
}

/// The Hessian's diagonal, unless the inputs overflowed.
pub fn mean_squares<M>(statistics: &Statistics<'_, M>) -> Option<Vec<f32>> {
    Some(statistics.hessian.diagonal()).filter(|diagonal| diagonal.iter().all(|value| value.is_finite()))
}

/// `values` has one for each column of the site's matrices.
pub fn columns_at<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    statistics: &Statistics<'_, B::Matrix>,
    values: Vec<f32>,
) -> Columns {
    let columns = Columns::new(values, Origin::Measured);
    if pass.network.is_looked_up(statistics.point.site) { columns.with_floor() } else { columns }
}

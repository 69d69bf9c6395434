//! What rounding takes from a site's statistics.

use super::feedback::ErrorFeedback;
use crate::calibrate::Statistics;
use crate::error::Result;
use crate::format::Format;
use crate::forward::{Backend, ForwardPass};
use crate::model::importance::{Columns, Origin};

pub fn feedback_at<B: Backend>(
    pass: &ForwardPass<'_, B>,
    Statistics { point, hessian, .. }: &Statistics<'_, B::Matrix>,
    format: &Format,
) -> Result<Option<ErrorFeedback<B::Matrix>>> {
    ErrorFeedback::new(pass.backend, &hessian.values, hessian.damping(pass.network.is_looked_up(point.site)), format)
}

/// The Hessian's diagonal, unless the inputs overflowed.
pub fn mean_squares<M>(statistics: &Statistics<'_, M>) -> Option<Vec<f32>> {
    Some(statistics.hessian.diagonal()).filter(|diagonal| diagonal.iter().all(|value| value.is_finite()))
}

/// `values` has one for each column of the site's matrices.
pub fn columns_at<B: Backend>(
    pass: &ForwardPass<'_, B>,
    statistics: &Statistics<'_, B::Matrix>,
    values: Vec<f32>,
) -> Columns {
    let columns = Columns::new(values, Origin::Measured);
    if pass.network.is_looked_up(statistics.point.site) { columns.with_floor() } else { columns }
}

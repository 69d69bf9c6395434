//! What rounding takes from a site's statistics.

use super::feedback::ErrorFeedback;
use crate::arch::SiteKind;
use crate::calibrate::Statistics;
use crate::error::Result;
use crate::format::Format;
use crate::forward::{Backend, ForwardPass};

pub fn feedback_at<B: Backend>(
    pass: &ForwardPass<'_, B>,
    Statistics { tap, hessian, .. }: &Statistics<'_, B::Matrix>,
    format: &Format,
) -> Result<Option<ErrorFeedback<B::Matrix>>> {
    let is_looked_up = tap.site.kind == SiteKind::Output && pass.network.is_tied();
    ErrorFeedback::new(pass.backend, &hessian.values, hessian.damping(is_looked_up), format)
}

pub fn finite_diagonal<M>(statistics: &Statistics<'_, M>) -> Option<Vec<f32>> {
    Some(statistics.hessian.diagonal()).filter(|diagonal| diagonal.iter().all(|value| value.is_finite()))
}

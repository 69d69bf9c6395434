//! What the steps of writing share, and what they report.

use std::time::Duration;

use crate::calibrate::Calibration;
use crate::format::Effort;
use crate::model::Model;
use crate::monitor::Monitor;
use crate::quantize::encode::{EncoderSettings, Loss};
use crate::quantize::self_check::SelfCheck;

use crate::quantize::prepare::Prepared;

pub struct Writer<'a> {
    pub model: &'a Model,
    pub settings: EncoderSettings<'a>,
    pub calibration: Option<&'a Calibration>,
    /// An interruption deletes what the run has not finished.
    pub monitor: &'a dyn Monitor,
}

impl Writer<'_> {
    pub fn with<T>(
        prepared: &Prepared,
        effort: Effort,
        monitor: &dyn Monitor,
        work: impl FnOnce(&Writer<'_>) -> T,
    ) -> T {
        let Prepared { model, measured, calibration, .. } = prepared;
        let settings = EncoderSettings { effort, importance: &prepared.importance(measured) };
        work(&Writer { model, settings, calibration: calibration.as_ref(), monitor })
    }
}

#[derive(Default)]
pub struct Outcome {
    /// For each output, in the order of its plan; none for a tensor that this run did not write.
    pub losses: Vec<Vec<Option<Loss>>>,
    /// For each output, if it was calibrated.
    pub self_checks: Vec<Option<SelfCheck>>,
    pub warnings: Vec<String>,
    pub elapsed: Duration,
}

//! What the steps of writing share.

use crate::base::monitor::Monitor;
use crate::format::Effort;
use crate::model::Model;
use crate::quantize::encode::EncoderSettings;
use crate::quantize::importance::ImportanceLookup;

pub struct Writer<'a> {
    pub model: &'a Model,
    pub settings: EncoderSettings<'a>,
    /// Stands for whatever else decided the blocks that the plans come with.
    pub rounding_digest: Option<u64>,
    /// An interruption deletes what the run has not finished.
    pub monitor: &'a dyn Monitor,
}

impl<'a> Writer<'a> {
    pub fn new(
        model: &'a Model,
        effort: Effort,
        importance: &'a ImportanceLookup<'a>,
        monitor: &'a dyn Monitor,
    ) -> Self {
        Self { model, settings: EncoderSettings { effort, importance }, rounding_digest: None, monitor }
    }
}

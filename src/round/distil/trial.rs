//! Judging a model on the text that distilling holds back.

use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::Calibration;
use crate::error::Result;
use crate::forward::divergence::KlEvaluation;
use crate::forward::pooled::{self, Agreement};
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{Backend, Chunks, TrainingBackend, on_device};

/// So many first tokens are tried for each chunk.
const FIRST_TOKENS_PER_CHUNK: usize = 128;
/// Below this, much of the divergence is the runtime's own rounding, and the noise of training outweighs what it gains.
const LEAST_KLD: f64 = 0.015;

pub struct Trial<'a> {
    pub calibration: &'a Calibration,
    pub chunks: &'a Chunks,
    pub monitor: &'a dyn Monitor,
}

pub enum Verdict {
    Predictions { kld: f64, sinks_lost: usize },
    Pooled(Agreement),
}

impl Trial<'_> {
    /// As a runtime would run it.
    pub fn judge(&self, network: &Network) -> Result<Verdict> {
        on_device!(self.calibration.device, self.monitor, |backend| self.judge_on(&backend.rounding_inputs(), network))
    }

    fn judge_on(&self, backend: &impl Backend, network: &Network) -> Result<Verdict> {
        let (&Self { chunks, monitor, .. }, Calibration { network: original, model, .. }) = (self, self.calibration);
        if let Some(pooling) = original.pooling() {
            monitor.start(Stage::Checking, 2 * chunks.steps(original));
            let run = |network| pooled::run(backend, network, chunks, monitor);
            return Ok(Verdict::Pooled(Agreement::of(pooling, &run(original)?, &run(network)?)));
        }
        let tokens = &first_tokens(model.metadata(), original.vocabulary, FIRST_TOKENS_PER_CHUNK * chunks.count());
        let others = std::slice::from_ref(network);
        let evaluation = KlEvaluation::new(original, others, chunks);
        monitor.start(Stage::Checking, evaluation.steps() + SinkLoss::steps(original, others, tokens));
        Ok(Verdict::Predictions {
            kld: evaluation.run(backend, monitor)?.divergences[0].kld.mean,
            sinks_lost: SinkLoss::against(backend, original, others, tokens, monitor)?[0].lost,
        })
    }
}

impl Verdict {
    pub fn has_room_to_gain(&self) -> bool {
        !matches!(*self, Self::Predictions { kld, .. } if kld < LEAST_KLD)
    }

    /// Whether it is nearer to the original, and keeps as many sinks to within chance. It says which.
    pub fn beats(&self, before: &Self, monitor: &dyn Monitor) -> bool {
        let ((name, error, lost), (_, earlier, lost_before)) = (self.figures(), before.figures());
        let (is_nearer, keeps_sinks) = (error < earlier, lost <= lost_before + 2 * lost_before.isqrt() + 1);
        let ending = match (is_nearer, keeps_sinks) {
            (true, true) => "",
            (true, false) => ", but lost attention sinks, so the scales stay as they were",
            (false, _) => ", so the scales stay as they were",
        };
        let digits = if matches!(self, Self::Pooled(_)) { 6 } else { 4 };
        monitor.note(&format!(
            "Distilling took the {name} on text that it did not see from {earlier:.digits$} to {error:.digits$}{ending}"
        ));
        is_nearer && keeps_sinks
    }

    fn figures(&self) -> (&'static str, f64, usize) {
        match *self {
            Self::Predictions { kld, sinks_lost } => ("divergence", kld, sinks_lost),
            Self::Pooled(agreement) => (agreement.error_name(), agreement.error().mean, 0),
        }
    }
}

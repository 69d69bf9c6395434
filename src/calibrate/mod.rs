//! From text to statistics for each site of a network: what an error in each column of its matrices would cost.

mod cholesky;
mod collector;
pub mod conversations;
mod corpus;
mod correction;
mod first_inputs;
mod forecast;
mod hessian;
pub mod importance;
mod own_text;
mod probe;
mod squares;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use cholesky::{Cholesky, STRIP};
pub use collector::{Consumer, Statistics};
pub use corpus::{Corpus, TextRequest};
pub use correction::Correction;
pub use first_inputs::FirstInputs;
pub use forecast::Forecast;
#[cfg(test)]
pub use hessian::Hessian;
pub use probe::Probe;

use crate::arch::Network;
use crate::error::Result;
use crate::forward::cpu::Cpu;
use crate::forward::{Backend, Chunks, Device, ForwardPass, State, on_device, runnable};
use crate::model::Model;
use crate::model::imatrix::MeasuredImatrix;
use crate::monitor::{Monitor, Stage};

/// Mean squares alone settle within a few hundred tokens.
const GLANCE_CHUNKS: usize = 2;

/// A network, the text to run it on, and where.
pub struct Calibration {
    pub network: Network,
    pub corpus: Arc<Corpus>,
    pub device: Arc<Device>,
    /// Whether each matrix also makes up for the errors of those before it.
    pub corrects: bool,
}

impl Calibration {
    /// `model` is the corpus's own, or a transform of it.
    pub fn new(model: &Model, corpus: Arc<Corpus>, device: Arc<Device>, corrects: bool) -> Result<Self> {
        Ok(Self { network: runnable(model)?, corpus, device, corrects })
    }

    pub fn of_another(&self, model: &Model) -> Result<Self> {
        Self::new(model, Arc::clone(&self.corpus), Arc::clone(&self.device), self.corrects)
    }

    /// The first call takes long if the model has text to write.
    pub fn chunks(&self, monitor: &dyn Monitor) -> Result<&Chunks> {
        self.corpus.chunks(&self.device, monitor)
    }

    /// What a probe would measure, from a few chunks spread over the text. A long run takes the probe itself, so that its
    /// plan is made before any text is written, and is the same when the run is resumed elsewhere.
    pub fn glance(&self, monitor: &dyn Monitor) -> Result<Probe> {
        if self.corrects || self.corpus.own_chunks > 0 {
            return Probe::run(&self.network, &self.corpus.tokenizer, monitor);
        }
        let all = self.chunks(monitor)?;
        let spread = all.tokens.chunks(all.length).step_by(all.count().div_ceil(GLANCE_CHUNKS));
        let chunks = Chunks { tokens: spread.flatten().copied().collect(), length: all.length };
        Probe::of_chunks(&Cpu::default(), &self.network, &chunks, monitor)
    }

    /// A pass over the text, which the monitor shows as `stage`.
    pub fn pass<'a, B: Backend>(
        &'a self,
        backend: &'a B,
        stage: Stage,
        monitor: &'a dyn Monitor,
    ) -> Result<ForwardPass<'a, B>> {
        let chunks = self.chunks(monitor)?;
        monitor.start(stage, chunks.steps(&self.network));
        Ok(ForwardPass::new(backend, &self.network, chunks, monitor))
    }

    pub fn imatrix(&self, monitor: &dyn Monitor) -> Result<MeasuredImatrix> {
        on_device!(self.device, monitor, |backend| squares::measure(&self.pass(backend, Stage::Measuring, monitor)?))
    }
}

/// Runs the model from `state`, and hands over the statistics of each site, and of each expert there, as soon as all the
/// text has passed it. They are dropped afterwards, so memory does not grow with the layers or the experts.
pub fn collect<B: Backend>(
    pass: &ForwardPass<'_, B>,
    state: State<B::Matrix>,
    consumer: &mut dyn Consumer<B::Matrix>,
) -> Result<MeasuredImatrix> {
    let mut collector = collector::Collector::new(pass, consumer);
    pass.observe(state, &mut collector)?;
    Ok(collector.squares.into_imatrix())
}

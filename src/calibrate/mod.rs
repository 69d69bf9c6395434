//! From text to statistics for each site of a network: what an error in each column of its matrices would cost.

mod cholesky;
mod collector;
pub mod conversations;
mod corpus;
mod correction;
pub mod coverage;
mod first_inputs;
pub mod fisher;
mod hessian;
mod observer;
mod openings;
pub mod own_text;
mod predictions;
mod probe;
mod row_factors;
mod squares;
pub mod streams;
#[cfg(test)]
mod tests;
mod token_weights;

use std::sync::{Arc, OnceLock};

pub use cholesky::{Cholesky, STRIP};
pub use collector::{Collector, Consumer, Statistics};
pub use corpus::{Corpus, TextOptions};
pub use correction::Correction;
pub use first_inputs::FirstInputs;
pub use hessian::Hessian;
pub use observer::{HookPoint, Observer, SiteInputs};
pub use predictions::FinalStates;
pub use probe::Probe;
pub use row_factors::{BlockSize, RowBlock, RowFactors};
use squares::ImatrixCollector;

use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::error::Result;
use crate::forward::cpu::Cpu;
use crate::forward::{Backend, Chunks, Device, ForwardPass, State, TrainingBackend, on_device, runnable};
use crate::model::Model;
use crate::model::imatrix::Imatrix;

/// Mean squares alone settle within a few hundred tokens.
const QUICK_CHUNKS: usize = 2;

/// A model, the text to run it on, and where.
pub struct Calibration {
    pub model: Model,
    pub network: Network,
    pub corpus: Arc<Corpus>,
    pub device: Device,
    /// These are measured once, for all the outputs that need them.
    row_factors: OnceLock<RowFactors>,
    final_states: OnceLock<FinalStates>,
}

impl Calibration {
    /// `model` is the corpus's own, or a transform of it.
    pub fn new(model: &Model, corpus: Arc<Corpus>, device: Device) -> Result<Self> {
        let (row_factors, final_states) = Default::default();
        Ok(Self { model: model.with_tensors([]), network: runnable(model)?, corpus, device, row_factors, final_states })
    }

    pub fn with_model(&self, model: &Model) -> Result<Self> {
        Self::new(model, Arc::clone(&self.corpus), self.device.clone())
    }

    /// The first call takes long if the model has text to write.
    pub fn chunks(&self, monitor: &dyn Monitor) -> Result<&Chunks> {
        self.corpus.chunks(&self.device, monitor)
    }

    /// What a probe would measure, from a few chunks spread over the text.
    pub fn quick_importance(&self, monitor: &dyn Monitor) -> Result<Probe> {
        Probe::of_chunks(&Cpu::default(), &self.network, &self.chunks(monitor)?.spread(QUICK_CHUNKS), monitor)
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

    pub fn row_factors(&self, monitor: &dyn Monitor) -> Result<&RowFactors> {
        let chunks = self.chunks(monitor)?;
        once(&self.row_factors, || {
            on_device!(self.device, monitor, |backend| RowFactors::measure(backend, &self.network, chunks, monitor))
        })
    }

    pub fn final_states(&self, monitor: &dyn Monitor) -> Result<&FinalStates> {
        once(&self.final_states, || {
            on_device!(self.device, monitor, |backend| FinalStates::measure(&self.pass(
                backend,
                Stage::Running,
                monitor
            )?))
        })
    }

    pub fn imatrix(&self, monitor: &dyn Monitor) -> Result<Imatrix> {
        self.chunks(monitor)?;
        on_device!(self.device, monitor, |backend| {
            let pass = &self.pass(backend, Stage::Measuring, monitor)?;
            let mut collector = ImatrixCollector::new(pass);
            streams::observe(pass, pass.start()?, &mut collector)?;
            Ok(collector.into_imatrix())
        })
    }
}

/// Runs the model from `state`, and hands over the statistics of each site, and of each expert there, as soon as all the
/// text has passed it. They are dropped afterwards, so memory does not grow with the layers or the experts.
pub fn collect<B: TrainingBackend>(
    pass: &ForwardPass<'_, B>,
    state: State<B::Matrix>,
    consumer: &mut dyn Consumer<B::Matrix>,
    wants_imatrix: bool,
) -> Result<Option<Imatrix>> {
    let mut collector = Collector::new(pass, consumer);
    collector.imatrix = wants_imatrix.then(|| ImatrixCollector::new(pass));
    streams::observe(pass, state, &mut collector)?;
    Ok(collector.imatrix.map(ImatrixCollector::into_imatrix))
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

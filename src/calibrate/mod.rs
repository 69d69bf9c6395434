//! From text to statistics for each site of a network: what an error in each column of its matrices would cost.

mod collector;
mod hessian;
pub mod importance;
mod probe;

use std::path::Path;

pub use collector::Statistics;
pub use hessian::Hessian;
pub use probe::Probe;

use crate::arch::Network;
use crate::error::{Context, Remedy, Result};
use crate::forward::cpu::Cpu;
use crate::forward::{Chunks, ForwardPass, Text, Tokenizer, TooShort, runnable};
use crate::model::Model;
use crate::monitor::Monitor;

/// Mean squares alone settle within a few hundred tokens.
const GLANCE_CHUNKS: usize = 2;

/// A network, and the text to run it on.
pub struct Calibration {
    pub network: Network,
    pub chunks: Chunks,
}

impl Calibration {
    /// Refuses a model that cannot be run, and a text that does not fill `chunks` chunks.
    pub fn new(model: &Model, text: &Path, chunks: usize) -> Result<Self> {
        let (network, tokenizer) = runnable(model)
            .and_then(|network| Ok((network, Tokenizer::of(model)?)))
            .map_err(|error| error.with_remedy(Remedy::UseImatrix))
            .with_context(|| format!("{}: qtool cannot run this model, as calibration must", model.path().display()))?;
        Ok(Self { chunks: Chunks::of(&Text::read(text)?, &tokenizer, &network, chunks, TooShort::Refuse)?, network })
    }

    /// The same text, for a transform of the same model.
    pub fn of_another(&self, model: &Model) -> Result<Self> {
        Ok(Self { network: runnable(model)?, chunks: self.chunks.clone() })
    }

    /// What a probe would measure, from a few chunks spread over the text.
    pub fn glance(&self, monitor: &dyn Monitor) -> Result<Probe> {
        let Chunks { tokens, length } = &self.chunks;
        let spread = tokens.chunks(*length).step_by(self.chunks.count().div_ceil(GLANCE_CHUNKS));
        let chunks = Chunks { tokens: spread.flatten().copied().collect(), length: *length };
        Probe::of_chunks(&Cpu::default(), &self.network, &chunks, monitor)
    }

    /// How far [`Calibration::collect`] advances a monitor.
    pub fn steps(&self) -> u64 {
        self.chunks.steps(&self.network)
    }

    /// Runs the model, and hands over the statistics of each site, and of each expert there, as soon as all the text has
    /// passed it. They are dropped afterwards, so memory does not grow with the layers or the experts.
    pub fn collect(&self, monitor: &dyn Monitor, consume: &mut dyn FnMut(&Statistics<'_>) -> Result<()>) -> Result<()> {
        let Self { network, chunks } = self;
        let mut collector = collector::Collector::new(network, chunks, consume);
        ForwardPass::new(&Cpu::default(), network, chunks, monitor).observe(&mut collector)
    }
}

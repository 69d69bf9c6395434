//! From text to statistics for each site of a network: what an error in each column of its matrices would cost.

mod collector;
mod hessian;
pub mod importance;

use std::path::Path;

pub use collector::Statistics;
pub use hessian::Hessian;

use crate::arch::Network;
use crate::error::{Context, Remedy, Result};
use crate::forward::cpu::Cpu;
use crate::forward::{Chunks, ForwardPass, Tokenizer, TooShort, runnable};
use crate::model::Model;
use crate::monitor::Monitor;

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
        Ok(Self { chunks: Chunks::read(text, &tokenizer, &network, chunks, TooShort::Refuse)?, network })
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
        ForwardPass { backend: &Cpu::default(), network, chunks, monitor }.observe(&mut collector)
    }
}

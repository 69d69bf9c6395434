//! The forward pass. All the text goes through one sublayer, or one expert, before any goes through the next, so each
//! weight is read a few times at most and a site's statistics are complete as early as they can be.

mod feed_forward;
mod mixers;
mod observer;
mod past;
mod routing;
mod run;
mod start;

pub use observer::{Drift, Observer, Seen, State, Tap};
pub use past::{Past, bytes_of_past};
use run::Run;
pub use start::{BATCH_TOKENS, ForwardPass};

use super::backend::Backend;
use crate::arch::Network;
use crate::error::{Result, bail, ensure};
use crate::model::Model;

/// Above the widest published model. The Hessian of such a site takes 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// The model's network, if it would be run exactly as llama.cpp runs it.
pub fn runnable(model: &Model) -> Result<Network> {
    let network = Network::of(model)?;
    if let Some(setting) = &network.omitted_setting {
        bail!(Unsupported, "{setting}");
    }
    let widest = network.sites().map(|id| network.site(id).width()).max().unwrap_or(0);
    ensure!(widest <= MAX_WIDTH, Unsupported, "its layers are {widest} wide, and the limit is {MAX_WIDTH}");
    Ok(network)
}

impl<B: Backend> ForwardPass<'_, B> {
    /// Returns the inputs of the output matrix, in batches.
    pub fn run(&self) -> Result<Vec<B::Matrix>> {
        Run::new(self, &mut (), None, self.start(1)?).complete()
    }

    /// [`ForwardPass::run`], for chunks of one token that each continue a sequence of `past`. They are one batch.
    pub fn step(&self, past: &mut Past<B::Matrix>) -> Result<B::Matrix> {
        let state = self.start_at(past.position, 1)?;
        let outputs = Run::new(self, &mut (), Some(past), state).complete()?.swap_remove(0);
        past.position += 1;
        Ok(outputs)
    }

    /// Takes `state` through one more layer.
    pub fn advance(&self, state: State<B::Matrix>) -> Result<State<B::Matrix>> {
        let unobserved = &mut ();
        let mut run = Run::new(self, unobserved, None, state);
        run.next_layer()?;
        Ok(run.state)
    }

    /// Runs the first layer's attention, or what it has in its place, and nothing more.
    pub fn observe_first_mixer(&self, observer: &mut dyn Observer<B::Matrix>) -> Result<()> {
        let mut run = Run::new(self, observer, None, self.start(1)?);
        let mut streams = std::mem::take(&mut run.state.streams);
        run.mix(&self.network.layers[0], &mut streams)
    }

    /// Goes on from `state`, for an observer. The stream is freed before the last site is finished.
    pub fn observe(&self, state: State<B::Matrix>, observer: &mut dyn Observer<B::Matrix>) -> Result<()> {
        self.monitor.advance((2 * self.chunks.tokens.len() * state.layer) as u64);
        drop(Run::new(self, observer, None, state).complete()?);
        observer.finish(Tap { site: self.network.output_site(), expert: None })
    }
}

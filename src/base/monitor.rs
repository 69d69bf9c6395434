//! How a long job tells its caller what it is doing, and learns that it should stop.

use crate::error::{Error, Result};

/// The parts of a job that take long enough to show progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Running a model to collect statistics.
    Measuring,
    Probing,
    /// Running a model forward and backward.
    Gradients,
    /// A model writes text.
    Writing,
    /// Choosing scales.
    Equalizing,
    /// Running first tokens through the first layers.
    TryingSinks,
    /// Finding how each shader is called.
    Drafting,
    /// Waiting for another runtime, a model at a time.
    RunningElsewhere,
    /// Running a model, and rounding its matrices on the way.
    Rounding,
    /// Training the scales of a rounded model.
    Distilling,
    Quantizing,
    /// Comparing what was written with its original.
    Checking,
    Copying,
    /// Running models to compare their predictions.
    Running,
    /// Verifying or timing kernels; a step is a case.
    Cases,
}

pub trait Monitor: Sync {
    /// A stage starts, and ends when it has been advanced by `steps`.
    fn start(&self, _stage: Stage, _steps: u64) {}

    fn advance(&self, _steps: u64) {}

    /// Something that the user should know before the job is over.
    fn warn(&self, _message: &str) {}

    /// The same, for something that is no fault.
    fn note(&self, _message: &str) {}

    fn is_interrupted(&self) -> bool {
        false
    }

    fn check_interrupted(&self) -> Result<()> {
        if self.is_interrupted() { Err(Error::interrupted()) } else { Ok(()) }
    }
}

/// Shows nothing, and never interrupts.
impl Monitor for () {}

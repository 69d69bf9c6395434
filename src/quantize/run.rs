//! Carrying out plans.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::files::Files;
use super::{Calibration, Loss, Output, stream};
use crate::format::Effort;
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub effort: Effort,
    pub importance: &'a Importance,
    pub calibration: Option<&'a Calibration<'a>>,
    /// Set to stop the run and delete what it has not finished.
    pub interrupted: &'a AtomicBool,
    /// Told of each further step: a weight done or, with calibration, a token through a layer.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

pub struct Outcome {
    /// For each output, in the order of its plan; none for a tensor that this run did not write.
    pub losses: Vec<Vec<Option<Loss>>>,
    /// What calibration measured.
    pub imatrix: Option<Imatrix>,
    pub warnings: Vec<String>,
    pub elapsed: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted; nothing unfinished was kept")]
pub struct Interrupted;

impl Settings<'_> {
    pub(super) fn check_interrupted(&self) -> anyhow::Result<()> {
        if self.interrupted.load(Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
    }

    /// What `progress` adds up to in a run.
    pub fn steps(&self, outputs: &[Output]) -> u64 {
        let tensors = outputs[0].plan.tensors.iter().enumerate();
        let written = tensors.filter(|(index, _)| outputs.iter().any(|output| output.writes(*index)));
        self.calibration.map_or_else(|| written.map(|(_, tensor)| tensor.source.weights()).sum(), Calibration::steps)
    }
}

/// Writes all `outputs` from one reading of the model, on rayon's threads. Their plans have the same tensors.
pub fn run(model: &Model, outputs: &[Output], settings: &Settings<'_>) -> anyhow::Result<Outcome> {
    let started = Instant::now();
    let to_write = || {
        outputs.iter().flat_map(|output| output.files().map(|(file, target)| (target, output.plan.files[file].bytes)))
    };
    if let Some((first, _)) = to_write().next() {
        first.check_space(to_write().map(|(_, bytes)| bytes).sum())?;
    }
    let files = outputs.iter().map(Files::new).collect::<Result<Vec<_>, _>>()?;

    let losses = outputs.iter().map(|output| vec![None; output.plan.tensors.len()]).collect();
    let mut outcome = Outcome { losses, imatrix: None, warnings: Vec::new(), elapsed: Duration::ZERO };
    let mut settings = *settings;
    if let Some(calibration) = settings.calibration {
        calibration.write_matrices(&files, &settings, &mut outcome)?;
        settings.progress = &|_| {};
    }
    stream::write_the_rest(model, &files, &settings, &mut outcome.losses)?;
    files.iter().try_for_each(Files::finish)?;
    Ok(Outcome { elapsed: started.elapsed(), ..outcome })
}

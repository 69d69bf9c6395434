//! Carrying out plans.

mod calibrated;
mod digest;
mod existing;
mod files;
mod journal;
mod pieces;
mod stream;
mod writer;

use std::sync::Arc;
use std::time::Instant;

pub use digest::input_digest;
use files::OpenFiles;
pub use files::{FileState, Output};
pub use journal::Journal;
pub use writer::{Outcome, Writer};

use crate::error::Result;
use crate::format::Effort;
use crate::model::imatrix::MeasuredImatrix;
use crate::monitor::{Monitor, Stage};
use crate::output::finish_all;
use crate::text::distinct;

/// Works on rayon's threads. The outputs' plans have the same tensors. Also returns what calibration measured, as it would
/// be for the model before any equalizing.
pub fn write(outputs: &[Output], effort: Effort, monitor: &dyn Monitor) -> Result<(Outcome, Option<MeasuredImatrix>)> {
    let started = Instant::now();
    let to_write = || {
        outputs.iter().flat_map(|output| output.targets().map(|(file, target)| (target, output.plan.files[file].bytes)))
    };
    if let Some((first, _)) = to_write().next() {
        let journaled =
            outputs.iter().filter(|output| output.journal.is_some()).map(|output| output.plan.output_bytes());
        first.check_room(to_write().map(|(_, bytes)| bytes).chain(journaled).sum())?;
    }
    let mut left: Vec<_> =
        outputs.iter().map(OpenFiles::new).collect::<Result<Vec<_>, _>>()?.into_iter().enumerate().collect();
    left.retain(|(_, files)| files.output.is_written());

    left.iter().flat_map(|(_, files)| &files.output.journal).try_for_each(Journal::begin)?;
    let losses = outputs.iter().map(|output| vec![None; output.plan.tensors.len()]).collect();
    let (mut outcome, mut imatrix) = (Outcome { losses, ..Outcome::default() }, None);
    let mut finished = Vec::new();
    while let Some(&(first, _)) = left.first() {
        let Output { prepared, journal, .. } = &outputs[first];
        let shares_pass = |index: usize| {
            let other = &outputs[index];
            index == first || journal.is_none() && other.journal.is_none() && Arc::ptr_eq(&other.prepared, prepared)
        };
        let (indices, files): (Vec<_>, Vec<_>) = left.extract_if(.., |(index, _)| shares_pass(*index)).unzip();
        let (written, measured) = Writer::with(prepared, effort, monitor, |writer| writer.write(&files))?;
        indices.into_iter().zip(written.losses).for_each(|(index, losses)| outcome.losses[index] = losses);
        if imatrix.is_none()
            && let Some(mut measured) = measured
        {
            for (name, factors) in prepared.scales.by_consumer(&prepared.model)? {
                measured.multiply_inputs(&name, &factors);
            }
            imatrix = Some(measured);
        }
        outcome.warnings = distinct(outcome.warnings.into_iter().chain(written.warnings));
        finished.extend(files.into_iter().flat_map(OpenFiles::into_pending));
    }
    finish_all(finished)?;
    for output in outputs {
        // Beside an output that was kept, finished layers are another run's.
        output.journal.iter().filter(|journal| output.is_written() || !journal.has_work()).for_each(Journal::remove);
    }
    Ok((Outcome { elapsed: started.elapsed(), ..outcome }, imatrix))
}

impl Writer<'_> {
    /// Outputs that share a prepared model, from one reading of it.
    fn write(&self, files: &[OpenFiles<'_>]) -> Result<(Outcome, Option<MeasuredImatrix>)> {
        let tensors = &files[0].output.plan.tensors;
        let written =
            tensors.iter().enumerate().filter(|(index, _)| files.iter().any(|files| files.output.writes(*index)));
        let mut outcome = Outcome { losses: vec![vec![None; tensors.len()]; files.len()], ..Outcome::default() };
        let imatrix = match self.calibration {
            Some(calibration) => self.write_calibrated(calibration, files, &mut outcome)?,
            None => {
                self.monitor.start(Stage::Quantizing, written.map(|(_, tensor)| tensor.source.weights()).sum());
                None
            }
        };
        self.stream_the_rest(files, &mut outcome.losses)?;
        Ok((outcome, imatrix))
    }
}

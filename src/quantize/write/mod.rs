//! Carrying out plans.

mod calibrated;
mod digest;
mod files;
mod pieces;
mod stream;
mod writer;

use std::sync::Arc;
use std::time::Instant;

pub use calibrated::measure_costs;
use files::OpenFiles;
pub use files::{FileState, Output};
pub use writer::{Outcome, Writer};

use crate::error::Result;
use crate::format::Effort;
use crate::model::imatrix::MeasuredImatrix;
use crate::monitor::{Monitor, Stage};

/// Works on rayon's threads. The outputs' plans have the same tensors. Also returns what calibration measured, as it would
/// be for the model before any equalizing.
pub fn write(outputs: &[Output], effort: Effort, monitor: &dyn Monitor) -> Result<(Outcome, Option<MeasuredImatrix>)> {
    let started = Instant::now();
    let to_write = || {
        outputs.iter().flat_map(|output| output.targets().map(|(file, target)| (target, output.plan.files[file].bytes)))
    };
    if let Some((first, _)) = to_write().next() {
        first.check_space(to_write().map(|(_, bytes)| bytes).sum())?;
    }
    let mut left: Vec<_> =
        outputs.iter().map(OpenFiles::new).collect::<Result<Vec<_>, _>>()?.into_iter().enumerate().collect();

    let (mut outcome, mut imatrix) = (Outcome { losses: vec![Vec::new(); outputs.len()], ..Outcome::default() }, None);
    let mut finished = Vec::new();
    while let Some(prepared) = left.first().map(|&(index, _)| &outputs[index].prepared) {
        let (indices, files): (Vec<_>, Vec<_>) =
            left.extract_if(.., |(index, _)| Arc::ptr_eq(&outputs[*index].prepared, prepared)).unzip();
        let (written, measured) = Writer::with(prepared, effort, monitor, |writer| writer.write(&files))?;
        indices.into_iter().zip(written.losses).for_each(|(index, losses)| outcome.losses[index] = losses);
        if imatrix.is_none()
            && let Some(mut measured) = measured
        {
            for (name, factors) in prepared.scales.by_consumer(&prepared.model)? {
                measured.multiply_inputs(&name, &factors);
            }
            (imatrix, outcome.warnings) = (Some(measured), written.warnings);
        }
        finished.extend(files);
    }
    finished.iter().try_for_each(OpenFiles::finish)?;
    Ok((Outcome { elapsed: started.elapsed(), ..outcome }, imatrix))
}

impl Writer<'_> {
    /// Outputs that share a prepared model, from one reading of it.
    fn write(&self, files: &[OpenFiles<'_>]) -> Result<(Outcome, Option<MeasuredImatrix>)> {
        let tensors = &files[0].output.plan.tensors;
        let written =
            tensors.iter().enumerate().filter(|(index, _)| files.iter().any(|files| files.output.writes(*index)));
        let weights = written.map(|(_, tensor)| tensor.source.weights()).sum();
        self.monitor.start(Stage::Quantizing, self.calibration.map_or(weights, |calibration| calibration.steps()));

        let mut outcome = Outcome { losses: vec![vec![None; tensors.len()]; files.len()], ..Outcome::default() };
        let imatrix = self.calibration.map(|text| self.write_calibrated(text, files, &mut outcome)).transpose()?;
        self.stream_the_rest(files, &mut outcome.losses)?;
        Ok((outcome, imatrix))
    }
}

//! Carrying out plans: every output of a run is written from one reading of the model.

mod calibrated;
mod digest;
mod files;
mod pieces;
mod stream;
mod writer;

use std::time::Instant;

pub use calibrated::measure_costs;
use files::OpenFiles;
pub use files::{FileState, Output};
pub use writer::{Outcome, Writer};

use crate::error::Result;
use crate::model::imatrix::MeasuredImatrix;
use crate::monitor::Stage;

impl Writer<'_> {
    /// Works on rayon's threads. The outputs' plans have the same tensors. Also returns what calibration measured.
    pub fn write(&self, outputs: &[Output]) -> Result<(Outcome, Option<MeasuredImatrix>)> {
        let started = Instant::now();
        let to_write = || {
            outputs
                .iter()
                .flat_map(|output| output.targets().map(|(file, target)| (target, output.plan.files[file].bytes)))
        };
        if let Some((first, _)) = to_write().next() {
            first.check_space(to_write().map(|(_, bytes)| bytes).sum())?;
        }
        let files = outputs.iter().map(OpenFiles::new).collect::<Result<Vec<_>, _>>()?;

        let tensors = outputs[0].plan.tensors.iter().enumerate();
        let written = tensors.filter(|(index, _)| outputs.iter().any(|output| output.writes(*index)));
        let weights = written.map(|(_, tensor)| tensor.source.weights()).sum();
        self.monitor.start(Stage::Quantizing, self.calibration.map_or(weights, |calibration| calibration.steps()));

        let losses = outputs.iter().map(|output| vec![None; output.plan.tensors.len()]).collect();
        let mut outcome = Outcome { losses, ..Outcome::default() };
        let imatrix = self.calibration.map(|text| self.write_calibrated(text, &files, &mut outcome)).transpose()?;
        self.stream_the_rest(&files, &mut outcome.losses)?;
        files.iter().try_for_each(OpenFiles::finish)?;
        Ok((Outcome { elapsed: started.elapsed(), ..outcome }, imatrix))
    }
}

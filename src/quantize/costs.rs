//! A pass of its own over the text, for a size target.

use super::encode::{feedback_at, finite_diagonal};
use crate::calibrate::importance::Importance;
use crate::calibrate::{self, Calibration, Consumer, Statistics};
use crate::error::Result;
use crate::format::registry;
use crate::forward::{Backend, ForwardPass, on_device};
use crate::monitor::{Monitor, Stage};

/// Gives each column's mean square input, and what an error there costs once feedback has made up for what it can.
pub fn measure_costs(calibration: &Calibration, monitor: &dyn Monitor) -> Result<(Importance, Importance)> {
    calibration.chunks(monitor)?;
    on_device!(calibration.device, monitor, |backend| {
        let pass = &calibration.pass(backend, Stage::Measuring, monitor)?;
        let mut meter = Meter { pass, squares: Importance::default(), costs: Importance::default() };
        calibrate::collect(pass, pass.start(1)?, &mut meter)?;
        Ok((meter.squares, meter.costs))
    })
}

struct Meter<'a, B> {
    pass: &'a ForwardPass<'a, B>,
    squares: Importance,
    costs: Importance,
}

impl<B: Backend> Consumer<B::Matrix> for Meter<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let Some(diagonal) = finite_diagonal(statistics) else { return Ok(()) };
        // One factor stands for every candidate's.
        let cost = feedback_at(self.pass, statistics, &registry::Q4_0)?
            .map_or_else(|| diagonal.clone(), |feedback| feedback.costs());
        for tensor in statistics.consumers {
            self.squares.insert_expert(tensor, statistics.tap.expert, diagonal.clone());
            self.costs.insert_expert(tensor, statistics.tap.expert, cost.clone());
        }
        Ok(())
    }
}

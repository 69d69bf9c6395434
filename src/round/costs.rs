//! Passes of their own over the text, for choosing types.

use super::feedback::LdlFactor;
use super::site::{columns_at, damping_at, mean_squares};
use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::fisher::Fisher;
use crate::calibrate::{self, Calibration, Consumer, Statistics};
use crate::error::Result;
use crate::format::registry;
use crate::forward::{ForwardPass, TrainingBackend, on_device};
use crate::model::Tensor;
use crate::model::importance::{Columns, Importance};

/// Only a share of each column is taken from the Hessians, which so much text settles.
pub const MOST_COST_CHUNKS: usize = 64;

pub struct Costs {
    /// Each column's mean square input.
    pub squares: Importance,
    /// What is left of that once feedback has made up for what it can.
    pub after_feedback: Importance,
    pub fisher: Fisher,
}

pub fn measure_costs(calibration: &Calibration, monitor: &dyn Monitor) -> Result<Costs> {
    let fisher = Fisher::measure(calibration, monitor)?;
    let (network, chunks) = (&calibration.network, &calibration.chunks(monitor)?.spread(MOST_COST_CHUNKS));
    let (squares, after_feedback) = on_device!(calibration.device, monitor, |backend| {
        monitor.start(Stage::Measuring, chunks.steps(network));
        let pass = &ForwardPass::new(backend, network, chunks, monitor);
        let mut collector = CostCollector { pass, squares: Importance::default(), costs: Importance::default() };
        calibrate::collect(pass, pass.start()?, &mut collector, false)?;
        Ok((collector.squares, collector.costs))
    })?;
    Ok(Costs { squares, after_feedback, fisher })
}

struct CostCollector<'a, B> {
    pass: &'a ForwardPass<'a, B>,
    squares: Importance,
    costs: Importance,
}

impl<B: TrainingBackend> Consumer<B::Matrix> for CostCollector<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let Some(diagonal) = mean_squares(statistics) else { return Ok(()) };
        // One factor stands for every candidate's.
        let cost = LdlFactor::new(
            self.pass.backend,
            &statistics.hessian.values,
            damping_at(self.pass, statistics),
            &registry::Q4_0,
        )?
        .map_or_else(|| diagonal.clone(), |(factor, _)| factor.costs());
        let [squares, costs] = [diagonal, cost].map(|values| columns_at(self.pass, statistics, values));
        for tensor in statistics.consumers {
            enter(&mut self.squares, tensor, statistics.point.expert, &squares);
            enter(&mut self.costs, tensor, statistics.point.expert, &costs);
        }
        Ok(())
    }
}

/// Enters the columns of a matrix, or of one expert of a stack. An expert with no entry has ones.
fn enter(importance: &mut Importance, tensor: &Tensor, expert: Option<usize>, columns: &Columns) {
    let (length, Some(expert)) = (columns.values.len(), expert) else {
        return importance.insert(tensor.name(), columns.clone());
    };
    let ones = || Columns::new(vec![1.0; length * tensor.experts() as usize], columns.origin);
    importance.entry(tensor.name(), ones).values[expert * length..][..length].copy_from_slice(&columns.values);
}

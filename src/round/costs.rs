//! Passes of their own over the text, for choosing types.

use super::site::{columns_at, feedback_at, mean_squares};
use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::fisher::Fisher;
use crate::calibrate::{self, Calibration, Consumer, Statistics};
use crate::error::Result;
use crate::format::registry;
use crate::forward::{Backend, ForwardPass, on_device};
use crate::model::Tensor;
use crate::model::importance::{Columns, Importance};

pub struct Costs {
    /// Each column's mean square input.
    pub squares: Importance,
    /// What is left of that once feedback has made up for what it can.
    pub after_feedback: Importance,
    pub fisher: Fisher,
}

pub fn measure_costs(calibration: &Calibration, monitor: &dyn Monitor) -> Result<Costs> {
    let fisher = Fisher::measure(calibration, monitor)?;
    let (squares, after_feedback) = on_device!(calibration.device, monitor, |backend| {
        let pass = &calibration.pass(backend, Stage::Measuring, monitor)?;
        let mut collector = CostCollector { pass, squares: Importance::default(), costs: Importance::default() };
        calibrate::collect(pass, pass.start()?, &mut collector)?;
        Ok((collector.squares, collector.costs))
    })?;
    Ok(Costs { squares, after_feedback, fisher })
}

struct CostCollector<'a, B> {
    pass: &'a ForwardPass<'a, B>,
    squares: Importance,
    costs: Importance,
}

impl<B: Backend> Consumer<B::Matrix> for CostCollector<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let Some(diagonal) = mean_squares(statistics) else { return Ok(()) };
        // One factor stands for every candidate's.
        let cost = feedback_at(self.pass, statistics, &registry::Q4_0)?
            .map_or_else(|| diagonal.clone(), |feedback| feedback.costs());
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

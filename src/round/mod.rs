//! From a model and text to a model of chosen codes and scales. It knows nothing of plans or output files.

mod costs;
mod distil;
mod feedback;
mod fitting;
mod forecast;
mod journal;
mod memory;
mod options;
mod rounder;
mod site;
mod store;

use std::path::Path;

pub use costs::{Costs, measure_costs};
use distil::distil;
pub use feedback::{ErrorFeedback, Recoder};
pub use forecast::{forecast_running, forecast_time};
use journal::Checkpoints;
pub use journal::Journal;
pub use memory::{MemoryUse, fit_to_memory};
pub use options::{RoundOptions, Types};
use options::{formats_of, quantized_type};
use rounder::{Rounder, Tally};
use store::{BlockStore, Layout};

use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::Calibration;
use crate::error::Result;
use crate::forward::on_device;
use crate::model::imatrix::Imatrix;
use crate::model::{Model, Tensor};
use crate::output::{Inputs, PendingFile, Target};

/// Where the blocks are kept.
pub enum Storage<'a> {
    /// So that a later run can go on from this one. `digest` stands for all that decides the blocks.
    Journal { journal: &'a Journal, digest: u64 },
    /// In a temporary file beside this path.
    Beside(&'a Path),
}

pub struct Rounded {
    /// For each output, the calibration's model with its rounded matrices and distilled norms. Those that no text reaches are as they were.
    pub models: Vec<Model>,
    /// Of the inputs that the matrices were fitted to, unless the pass corrected, or went on from an earlier one.
    pub imatrix: Option<Imatrix>,
    tally: Tally,
    /// Dropping it deletes the blocks.
    _temporary: Option<PendingFile>,
}

/// Rounds with error feedback, for all the outputs in one pass over the text.
pub fn round(
    calibration: &Calibration,
    types: &[Types],
    options: RoundOptions,
    storage: Storage<'_>,
    monitor: &dyn Monitor,
) -> Result<Rounded> {
    assert!(types.len() == 1 || !(options.correct || options.distils), "each output has errors of its own to correct");
    let Calibration { model, network, device, .. } = calibration;
    calibration.chunks(monitor)?;
    let matrices = network.matrices();
    let in_each_type = |&matrix| formats_of(types, matrix).into_iter().map(move |format| (matrix, format));
    let layout = Layout(matrices.iter().flat_map(in_each_type).collect());

    let (store, checkpoints, temporary) = match storage {
        Storage::Journal { journal, digest } => {
            let (store, checkpoints) = journal.open(&layout, digest, monitor)?;
            (store, Some(checkpoints), None)
        }
        Storage::Beside(path) => {
            let file =
                Target::new(&path.with_added_extension("blocks"), &Inputs::default(), true)?.create(layout.bytes())?;
            (BlockStore::open(file.temporary_path(), &layout)?, None, Some(file))
        }
    };
    let checkpoints = checkpoints.as_ref();
    let work = || {
        let needs_rows = options.across_rows && !checkpoints.is_some_and(Checkpoints::is_complete);
        let row_factors = needs_rows.then(|| calibration.row_factors(monitor)).transpose()?;
        let rounder = Rounder { model, types, options, row_factors, store: &store, checkpoints };
        let (tally, imatrix) = on_device!(device, monitor, |backend| rounder.run(&calibration.pass(
            backend,
            Stage::Rounding,
            monitor
        )?))?;
        let finish = |types: &Types| {
            let rounded =
                matrices.iter().filter_map(|matrix| Some(store.tensor(&matrix.name, quantized_type(types, matrix)?)));
            let rounded = model.with_tensors(rounded.cloned());
            Ok(if options.distils {
                rounded.with_tensors(distil(calibration, (&rounded, types), checkpoints, monitor)?)
            } else {
                rounded
            })
        };
        Ok((types.iter().map(finish).collect::<Result<_>>()?, tally, imatrix))
    };
    let (models, tally, imatrix) = work().map_err(|error| match storage {
        Storage::Journal { journal, .. } => journal.mention(error),
        Storage::Beside(_) => error,
    })?;
    Ok(Rounded { models, imatrix, tally, _temporary: temporary })
}

impl Rounded {
    /// For a rounded matrix of one of the models.
    pub fn clamped_blocks(&self, matrix: &Tensor) -> usize {
        self.tally.clamped_blocks(matrix)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.tally.warnings()
    }
}

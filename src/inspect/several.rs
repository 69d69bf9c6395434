//! Checking several files in one run, and whether the projectors among them fit the models.

use std::path::PathBuf;

use super::job::{Findings, InspectOptions, inspect};
use crate::arch::projectors::{ARCHITECTURE, is_projector};
use crate::arch::roles::EMBEDDING;
use crate::base::monitor::Monitor;
use crate::check::companions::fit;
use crate::error::Result;
use crate::import;
use crate::model::Model;

pub struct Checked {
    pub files: Vec<(PathBuf, Findings)>,
    pub pairs: Vec<Pair>,
}

pub struct Pair {
    pub projector: PathBuf,
    pub model: PathBuf,
    /// Why the projector is not for the model, if it is not.
    pub misfit: Option<String>,
}

pub fn check_several(paths: &[PathBuf], monitor: &dyn Monitor) -> Result<Checked> {
    let options = &InspectOptions { check: true, ..InspectOptions::default() };
    let files = paths.iter().map(|path| Ok((path.clone(), inspect(path, options, monitor)?)));
    let files = files.collect::<Result<Vec<_>>>()?;
    // Pairing opens every file again, which for a remote one is another download of its header.
    let has_projector = files.iter().any(|(_, found)| found.summary.architecture.as_deref() == Some(ARCHITECTURE));
    Ok(Checked { files, pairs: if has_projector { pairs(paths) } else { Vec::new() } })
}

fn pairs(paths: &[PathBuf]) -> Vec<Pair> {
    // One that does not open as a model has failed its check, or has no keys to go by.
    let models = paths.iter().filter_map(|path| Some((path, import::open(path).ok()?.model)));
    let (projectors, mut models): (Vec<(_, Model)>, Vec<_>) =
        models.partition(|(_, model)| is_projector(model.metadata()));
    models.retain(|(_, model)| model.tensor(EMBEDDING).is_some());
    let mut pairs = Vec::new();
    for (own, projector) in &projectors {
        for (path, model) in &models {
            let pair = |fit: Result<(), String>| Pair { projector: own.into(), model: path.into(), misfit: fit.err() };
            pairs.extend(fit(projector, model).map(pair));
        }
    }
    pairs
}

impl Checked {
    pub fn passed(&self) -> bool {
        self.files.iter().all(|(_, found)| found.passed) && self.pairs.iter().all(|pair| pair.misfit.is_none())
    }
}

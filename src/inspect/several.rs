//! Checking several files in one run, and whether the projectors among them fit the models.

use std::path::PathBuf;

use super::job::{Findings, InspectOptions, inspect};
use crate::arch::projectors::is_projector;
use crate::arch::roles::EMBEDDING;
use crate::base::monitor::Monitor;
use crate::check::companions::fit;
use crate::error::Result;
use crate::import;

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
    Ok(Checked { pairs: pairs(&files), files })
}

fn pairs(files: &[(PathBuf, Findings)]) -> Vec<Pair> {
    let (projectors, others): (Vec<_>, Vec<_>) =
        files.iter().partition(|(_, found)| is_projector(found.model.metadata()));
    if projectors.is_empty() {
        return Vec::new();
    }
    let as_text_model = |(path, found): &(PathBuf, Findings)| {
        // A checkpoint has no keys to go by until it is imported.
        let is_checkpoint = found.model.metadata().architecture().is_empty();
        let model = if is_checkpoint { import::open(path).ok()?.model } else { found.model.with_tensors([]) };
        model.tensor(EMBEDDING).is_some().then(|| (path.clone(), model))
    };
    let models = Vec::from_iter(others.into_iter().filter_map(as_text_model));
    let mut pairs = Vec::new();
    for (own, Findings { model: projector, .. }) in projectors {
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

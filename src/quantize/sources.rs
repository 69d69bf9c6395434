//! Opening what a run takes importance from: importance matrices, or text.

use std::hash::Hasher;
use std::path::{Path, PathBuf};

use super::method::{ImatrixFilter, ImportanceSource, Method};
use super::options::{QuantizeOptions, Replace};
use super::plan::{PlanOptions, Provenance};
use super::write::input_digest;
use crate::base::monitor::Monitor;
use crate::calibrate::coverage::{Coverage, importance_for};
use crate::calibrate::{Calibration, Corpus};
use crate::error::{Context, Result, ensure};
use crate::forward::Device;
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;
use crate::ops::InputPrecision;
use crate::output::{Inputs, Target};
use crate::round::Journal;
use crate::transform::unequalized;

/// What provenance calls the text that a model wrote.
const OWN_TEXT: &str = "its own text";

/// All is for the input as it was before any equalizing.
#[derive(Default)]
pub struct Sources {
    pub measured: Importance,
    pub calibration: Option<Calibration>,
    /// The importance matrices as one, if that is to be saved.
    pub merged: Option<Imatrix>,
    pub provenance: Option<Provenance>,
    pub calibration_digest: Option<u64>,
    /// The name of the text.
    pub dataset: Option<String>,
    /// The parts of the importance matrix's filter that match none of its entries.
    pub idle_filter_parts: Vec<String>,
    pub coverage: Coverage,
}

impl Sources {
    /// `inputs` are the files that no output may replace. A `journal` keeps the text that the model writes.
    pub fn open(
        options: &QuantizeOptions,
        model: &Model,
        inputs: &Inputs,
        journal: Option<&Journal>,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let (text, device, save_text) = match &options.method.importance {
            ImportanceSource::Estimate | ImportanceSource::Probe => return Ok(Self::default()),
            ImportanceSource::Imatrix { paths, filter } => return Self::of_imatrices(options, model, paths, filter),
            ImportanceSource::Calibration { text, device, save_text } => (text, device, save_text),
        };
        let original = unequalized(model)?;
        let device = Device::open(device, InputPrecision::F32, monitor)?.fastest();
        let mut corpus = Corpus::new(&original, text, &device, monitor)?;
        let chunks = corpus.tokens().0 / corpus.chunk_length;
        if let Some(journal) = journal {
            let file;
            (file, corpus.own_text) = journal.text(text_key(model, corpus.own_chunks)?)?;
            corpus.save_own_text.push(file);
        }
        if let Some(path) = save_text {
            ensure!(corpus.own_chunks > 0, Invalid, "the files fill every chunk, so the model writes no text to save");
            // The run that is resumed may have saved it.
            let is_ours = corpus.own_text.is_some() && std::fs::read_to_string(path).ok() == corpus.own_text;
            let file = Target::new(path, inputs, options.replace == Replace::Anything || is_ours)?;
            file.check_room(0)?;
            corpus.save_own_text.push(file);
        }
        let names =
            text.files.iter().map(|path| file_name(path)).chain((corpus.own_chunks > 0).then(|| OWN_TEXT.into()));
        let dataset = Vec::from_iter(names).join(", ");
        let calibration_digest =
            Some(corpus.digest(options.method.rounding_number() + 2 * u64::from(options.method.chooses_types)));
        Ok(Self {
            calibration: Some(Calibration::new(&original, corpus.into(), device)?),
            provenance: Some(Provenance::Calibration { text: dataset.clone(), chunks }),
            dataset: Some(dataset),
            calibration_digest,
            ..Self::default()
        })
    }

    fn of_imatrices(
        options: &QuantizeOptions,
        model: &Model,
        paths: &[PathBuf],
        filter: &ImatrixFilter,
    ) -> Result<Self> {
        let mut imatrix = Imatrix::open(&paths[0])?;
        for path in &paths[1..] {
            imatrix.merge(&Imatrix::open(path)?).context(path.display())?;
        }
        let name = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
        let is_idle = |part: &&String| !imatrix.importance.iter().any(|(name, _)| name.contains(*part));
        let idle_filter_parts = filter.parts().iter().filter(is_idle).cloned().collect();
        imatrix.importance.retain(|name, _| filter.keeps(name));
        ensure!(!imatrix.importance.is_empty(), Invalid, "the choice of weights leaves no entry of {name}");

        let files = Vec::from_iter(paths.iter().map(|path| file_name(path))).join(", ");
        let (provenance, dataset) = (Some(Provenance::of_imatrix(files, &imatrix)), imatrix.dataset.clone());
        let merged = options.save_imatrix.is_some().then(|| imatrix.clone());
        let (measured, coverage) = importance_for(model, &imatrix.importance).context(name)?;
        Ok(Self {
            measured,
            calibration: None,
            merged,
            provenance,
            calibration_digest: None,
            dataset,
            idle_filter_parts,
            coverage,
        })
    }
}

/// Of the input, and of the settings that have nothing to do with importance or with the files' layout.
pub fn request_digest(options: &PlanOptions, method: &Method, model: &Model, monitor: &dyn Monitor) -> Result<u64> {
    let PlanOptions { pure, embedding, output, leave_output, rules, pruned_layers, overrides, .. } = options;
    let rules = Vec::from_iter(rules.iter().map(ToString::to_string));
    let settings =
        (pure, embedding, output, leave_output, rules, pruned_layers, overrides, method.effort, method.equalize);
    let request = format!("{settings:?}{}", options.stamp.as_deref().unwrap_or_default());
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(request.as_bytes(), input_digest(model, monitor)?))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A sample is enough: the text of a model that differs only elsewhere would do as well.
fn text_key(model: &Model, chunks: usize) -> Result<u64> {
    let mut hash = xxhash_rust::xxh3::Xxh3::with_seed(chunks as u64);
    model.sample(&mut hash)?;
    Ok(hash.finish())
}

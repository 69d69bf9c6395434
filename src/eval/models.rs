//! The models that are compared: opening each once, seeing that the first can be their original, and hashing their files.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::base::monitor::Monitor;
use crate::error::{Result, bail};
use crate::format::measure::SquaredError;
use crate::format::sample::typical_error;
use crate::forward::with_adapter;
use crate::import;
use crate::model::reader::{Reader, SAMPLE_ROWS};
use crate::model::{Model, Tensor};
use crate::output::is_same_place;
use crate::transform::{Scales, unequalized};

pub struct ModelFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub bits_per_weight: f64,
    /// Of its files one after another.
    pub sha256: String,
    /// Empty for a model in one file.
    pub shards: Vec<Shard>,
}

#[derive(Clone)]
pub struct Shard {
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
}

/// The original comes first. A pattern such as `*.gguf` names each shard of a model, and that is one model.
pub fn open(original: &Path, others: &[PathBuf], monitor: &dyn Monitor) -> Result<Vec<Model>> {
    let mut models = Vec::<Model>::new();
    for path in [original].into_iter().chain(others.iter().map(AsRef::as_ref)) {
        let has_this_shard =
            |model: &Model| !is_same_place(model.path(), path) && model.files().any(|shard| is_same_place(shard, path));
        if !models.iter().any(has_this_shard) {
            let imported = import::open(path)?;
            imported.warnings.iter().for_each(|warning| monitor.warn(warning));
            models.push(imported.model);
        }
    }
    for other in &models[1..] {
        check_is_original(&models[0], other)?;
    }
    Ok(models)
}

/// The adapters' changes are added to the decoded weights, and are not rounded.
pub fn adapted(model: &Model, adapters: &[(PathBuf, f32)], monitor: &dyn Monitor) -> Result<Model> {
    let mut adapted = model.with_tensors([]);
    for (path, scale) in adapters {
        let imported = with_adapter(&adapted, &Scales::of(model.metadata())?, (path, *scale), |_, _| Ok(()))?;
        imported.warnings.iter().for_each(|warning| monitor.warn(warning));
        adapted = imported.model;
    }
    Ok(adapted)
}

/// A model that is finer than the first must have been made from it, as when that is turned back into floats. Otherwise the
/// two are in the wrong order, and the first one's error would be charged to the other.
fn check_is_original(original: &Model, other: &Model) -> Result<()> {
    let is_quantized = original.tensors().iter().any(|tensor| tensor.format().is_quantized());
    if !is_quantized || bits_per_weight(other) <= bits_per_weight(original) {
        return Ok(());
    }
    let (coarse, fine) = (unequalized(original)?, unequalized(other)?);
    let pairs = original.tensors().iter().filter_map(|stored| {
        let (format, finer) = (stored.format(), other.tensor(&stored.name())?);
        let is_comparable = format.is_quantized() && format.can_decode() && finer.format().can_decode();
        let is_finer = finer.format().bits_per_weight() > format.bits_per_weight() + 2.0;
        (is_comparable && is_finer && finer.shape() == stored.shape()).then_some(stored)
    });
    let Some(stored) = pairs.min_by_key(|stored| (stored.format().bits_per_weight() * 16.0) as u64) else {
        return Ok(());
    };
    let sample = |model: &Model| {
        let tensor = model.tensor(&stored.name()).expect("undoing the scales keeps every tensor");
        let weights = 0..tensor.rows().min(SAMPLE_ROWS) * tensor.row_length();
        Reader::default().decode(tensor, &weights).map(Vec::from)
    };
    let error = SquaredError::between(&sample(&coarse)?, &sample(&fine)?).rel_rmse();
    if typical_error(stored.format()).is_some_and(|typical| error > typical / 2.0) {
        let (first, finer) = (original.path().display(), other.path().display());
        bail!(
            Invalid,
            "the first model is taken for the original, but {first} is coarser than {finer}; name the original first"
        );
    }
    Ok(())
}

fn bits_per_weight(model: &Model) -> f64 {
    let total = |of: fn(&Tensor) -> u64| model.tensors().iter().map(of).sum::<u64>() as f64;
    8.0 * total(Tensor::bytes) / total(Tensor::weights)
}

impl ModelFile {
    /// Its shards, or else its one file.
    pub fn parts(&self) -> Vec<Shard> {
        let whole = Shard { path: self.path.clone(), bytes: self.bytes, sha256: self.sha256.clone() };
        if self.shards.is_empty() { vec![whole] } else { self.shards.clone() }
    }

    /// It fails if the model changed since it was opened, so the hashes are of what was run.
    pub fn of(model: &Model) -> Result<Self> {
        let (mut whole, mut shards, is_sharded) = (Sha256::new(), Vec::new(), model.files().count() > 1);
        for (index, path) in model.files().enumerate() {
            let (mut own, mut bytes) = (Sha256::new(), 0);
            model.read_whole_file(index, &mut |part| {
                whole.update(part);
                if is_sharded {
                    own.update(part);
                    bytes += part.len() as u64;
                }
            })?;
            if is_sharded {
                shards.push(Shard { path: path.into(), bytes, sha256: hex::encode(own.finalize()) });
            }
        }
        model.check_current()?;
        Ok(Self {
            path: model.path().into(),
            bytes: model.file_bytes(),
            bits_per_weight: bits_per_weight(model),
            sha256: hex::encode(whole.finalize()),
            shards,
        })
    }
}

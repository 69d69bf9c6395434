//! Checking each file of a release, and measuring how far each model is from the original.

use rayon::prelude::*;

use super::card::{Score, Scores};
use super::folder::Folder;
use super::item::{Item, Kind};
use super::source::Source;
use crate::arch::{ContextConfig, Memory, Network};
use crate::base::monitor::Monitor;
use crate::calibrate::own_text::{TextSampler, Turns};
use crate::check::companions::fit;
use crate::error::{Result, ensure};
use crate::eval::ModelFile;
use crate::format::registry::F16;
use crate::forward::{CHUNK_TOKENS, CacheTypes, Device, DeviceChoice, Extent, ModelSet, Text, tokenizer_to_run};
use crate::inspect::{InspectOptions, inspect};
use crate::model::{Model, Value};
use crate::quantize::plan::CHUNKS_KEY;

pub const OWN_TEXT_TOKENS: usize = 16 * CHUNK_TOKENS;
/// Calibration's is 0.
const OWN_TEXT_SEED: u64 = 1;
/// The context for which memory is stated, if the model has so much.
const CONTEXT: usize = 8192;

pub struct Finished {
    pub kind: Kind,
    pub preset: Option<String>,
    pub file: ModelFile,
    /// How many chunks of text it was calibrated on, if any.
    pub calibration_chunks: Option<u64>,
    pub loads_in: &'static str,
    /// Why it fails its check.
    pub problems: Vec<String>,
    /// Of a model that passes.
    pub quality: Option<Quality>,
}

pub struct Quality {
    /// For each text.
    pub scores: Vec<Score>,
    /// What llama.cpp takes to run it with such a context, the projector included.
    pub memory_bytes: u64,
    pub context: u64,
    /// The preset of a file that is no larger, and nearer to the original.
    pub beaten_by: Option<String>,
}

impl Quality {
    /// Over the texts.
    pub fn mean(&self) -> Score {
        let count = self.scores.len() as f32;
        let sum = |of: fn(&Score) -> f32| self.scores.iter().map(of).sum::<f32>();
        Score {
            kld: sum(|score| score.kld) / count,
            error: sum(|score| score.error.powi(2)).sqrt() / count,
            same_top_token: sum(|score| score.same_top_token) / count,
        }
    }
}

/// A file that has `earlier` scores is not judged again.
pub fn finish(
    source: &Source,
    items: &[Item],
    folder: &Folder,
    (earlier, device): (&Scores, &DeviceChoice),
    monitor: &dyn Monitor,
) -> Result<Vec<Finished>> {
    let mut found = Vec::new();
    for item in items {
        let model = folder.find(item);
        ensure!(
            model.is_some() || !item.is_wanted(),
            Io,
            "{} was changed or removed while the run went on",
            item.path.display()
        );
        found.extend(model.map(|(model, _)| (item, model)));
    }
    found.sort_by_key(|(item, model)| {
        (item.kind != Kind::Model, if item.kind == Kind::Model { model.file_bytes() } else { 0 })
    });
    let hashed = found.par_iter().map(|(_, model)| ModelFile::of(model)).collect::<Result<Vec<_>>>()?;
    let checked = found.iter().zip(hashed).map(|((item, model), file)| check(item, model, file, source, monitor));
    let mut files = checked.collect::<Result<Vec<_>>>()?;

    let sound = (0..files.len()).filter(|&index| files[index].kind == Kind::Model && files[index].problems.is_empty());
    let (known, new): (Vec<_>, Vec<_>) = sound.partition(|&index| earlier.contains_key(files[index].key()));
    let mut scores = Vec::from_iter(known.iter().map(|&index| earlier[files[index].key()].clone()));
    scores.extend(judge(source, &Vec::from_iter(new.iter().map(|&index| &found[index].1)), device, monitor)?);

    let projector_bytes =
        files.iter().filter(|file| file.kind == Kind::Mmproj).map(|file| file.file.bytes).sum::<u64>();
    let session = ContextConfig { context: CONTEXT.min(source.network.context) as u64, keys: &F16, values: &F16 };
    for (index, scores) in known.into_iter().chain(new).zip(scores) {
        if scores.iter().any(|score| !score.kld.is_finite()) {
            files[index].problems.push("its predictions are not finite".into());
            continue;
        }
        let model = &found[index].1;
        let memory_bytes = Memory::of(model, &Network::of(model)?, session).total_bytes + projector_bytes;
        files[index].quality = Some(Quality { scores, memory_bytes, context: session.context, beaten_by: None });
    }
    mark_beaten(&mut files);
    Ok(files)
}

fn check(item: &Item, model: &Model, file: ModelFile, source: &Source, monitor: &dyn Monitor) -> Result<Finished> {
    monitor.check_interrupted()?;
    let mut findings = inspect(model.path(), &InspectOptions { check: true, ..InspectOptions::default() }, monitor)?;
    findings.problems.extend(fit(model, &source.model).and_then(Result::err));
    Ok(Finished {
        kind: item.kind,
        preset: item.preset.as_ref().map(|preset| preset.label.clone()),
        file,
        calibration_chunks: model.metadata().get(CHUNKS_KEY).and_then(Value::as_u64),
        loads_in: findings.summary.runtimes,
        problems: findings.problems,
        quality: None,
    })
}

/// For each model, its score on each text.
fn judge(source: &Source, models: &[&Model], device: &DeviceChoice, monitor: &dyn Monitor) -> Result<Vec<Vec<Score>>> {
    if models.is_empty() {
        return Ok(Vec::new());
    }
    let device = &Device::open(device, ModelSet::DEFAULT_PRECISION, monitor)?;
    let texts = if source.texts.is_empty() { &[own_text(source, device, monitor)?][..] } else { &source.texts };
    let set = ModelSet::new(&source.model, models, texts, Extent::default())?;
    let by_text = set.divergences(CacheTypes::default(), device, monitor)?;
    source.model.check_unchanged()?;
    let of_model = |model: usize| by_text.iter().map(|results| Score::of(&results.divergences[model])).collect();
    Ok((0..models.len()).map(of_model).collect())
}

fn own_text(source: &Source, device: &Device, monitor: &dyn Monitor) -> Result<Text> {
    let tokenizer = &tokenizer_to_run(&source.model)?;
    // A template that fails is reported by each file's check.
    let turns = Turns::of(&source.model, tokenizer).ok().flatten();
    let sampler =
        TextSampler { network: &source.network, tokenizer, turns: turns.as_ref(), seed: OWN_TEXT_SEED, monitor };
    let text = sampler.generate(&device.fastest(), OWN_TEXT_TOKENS)?;
    Ok(Text {
        name: "the model's own text".into(),
        file_bytes: text.len(),
        text,
        is_jsonl: false,
        parses_special: true,
    })
}

/// The models are in order of size.
fn mark_beaten(files: &mut [Finished]) {
    let mut best = None::<(f32, Option<String>)>;
    for Finished { preset, quality, .. } in files {
        let Some(quality) = quality else { continue };
        match &best {
            Some((kld, winner)) if *kld < quality.mean().kld => quality.beaten_by.clone_from(winner),
            _ => best = Some((quality.mean().kld, preset.clone())),
        }
    }
}

impl Finished {
    /// What its scores are recorded under: enough of its hash to tell it from any other.
    pub(super) fn key(&self) -> &str {
        &self.file.sha256[..16]
    }
}

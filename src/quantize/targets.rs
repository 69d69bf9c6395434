//! The files that a run writes, and what it does about those that are there already. Only what qtool made for the same
//! output is replaced without being asked for, and only what came from the same input and settings is kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::method::ImportanceSource;
use super::naming::OutputName;
use super::options::{QuantizeOptions, Replace};
use super::plan::{Digests, Plan, Split};
use super::prepare::Prepared;
use super::write::{FileState, Output, Writer};
use crate::base::monitor::Monitor;
use crate::base::text::{listing, plural};
use crate::error::{Result, ensure};
use crate::model::{Inventory, Model, shards};
use crate::output::{Inputs, Target, is_same_place};
use crate::round::Journal;

pub struct Targets<'a> {
    pub options: &'a QuantizeOptions,

    /// The files that no output may replace.
    pub inputs: &'a Inputs,
    pub monitor: &'a dyn Monitor,
}

impl Targets<'_> {
    /// Refuses what it can before any measuring. The shards' names are not known before the plan is.
    pub fn check(&self, names: &[OutputName], split: Split) -> Result<()> {
        let options = self.options;
        self.plan()?;
        if let Some(file) = self.imatrix()? {
            file.check_room(0)?;
        }
        for (index, path) in options.other_outputs().enumerate() {
            refuse_twice(path, options.other_outputs().take(index))?;
        }
        if split != Split::None {
            return Ok(());
        }
        for path in names.iter().flat_map(OutputName::candidates) {
            let may_be_kept = (options.skip_existing || options.resume) && Model::open(&path).is_ok();
            if !may_be_kept {
                self.model(&path, false)?;
            }
        }
        Ok(())
    }

    pub fn plan(&self) -> Result<Option<Target>> {
        let Some(path) = &self.options.save_plan else { return Ok(None) };
        Ok(Some(Target::for_report(path, self.inputs)?))
    }

    pub fn imatrix(&self) -> Result<Option<Target>> {
        let Some(path) = &self.options.save_imatrix else { return Ok(None) };
        Ok(Some(Target::new(path, self.inputs, self.options.replace == Replace::Anything)?))
    }

    /// `request_digest` reads the whole input, so it is only asked for where it is needed.
    pub fn output(
        &self,
        plan: Plan,
        prepared: Arc<Prepared>,
        name: &OutputName,
        request_digest: &dyn Fn() -> Result<u64>,
    ) -> Result<Output> {
        let (options, count) = (self.options, plan.files.len());
        if let Some(shard) = options.only_shard {
            ensure!(shard <= count, Invalid, "there is no shard {shard}: the plan has {}", plural(count, "shard"));
        }
        let paths = paths_of(&plan, name);
        let importance = prepared.importance(&prepared.measured);
        let writer = Writer::new(&prepared.model, options.method.effort, &importance, self.monitor);
        let states = self.states(&writer, &plan, &paths, request_digest)?;
        let is_written = states.iter().any(|state| matches!(state, FileState::Written(_)));
        if is_written && !options.method.journal && !options.dry_run && options.replace != Replace::Anything {
            Journal::check_none_for(&name.path)?;
        }
        Ok(Output { plan, prepared, files: paths.into_iter().zip(states).collect(), journal: journal(options, name)? })
    }

    /// For an output whose types are yet to be chosen, from its preset's plan. It refuses what [`Targets::output`] would, and
    /// returns an earlier run's model if that is to be kept.
    pub fn before_choosing(&self, plan: &Plan, name: &OutputName) -> Result<Option<Model>> {
        let paths = paths_of(plan, name);
        if self.may_be_kept(&paths) {
            let earlier = Model::open(&paths[0])?;
            if plan.has_origin_of(&earlier) {
                return Ok(Some(earlier));
            }
            self.refuse_unless_forced(&paths[0])?;
        }
        paths.iter().try_for_each(|path| self.model(path, true).map(drop)).map(|()| None)
    }

    fn may_be_kept(&self, paths: &[PathBuf]) -> bool {
        let is_wanted = self.options.skip_existing || self.options.resume && self.options.method.journal;
        is_wanted && paths.iter().all(|path| path.exists()) && Model::open(&paths[0]).is_ok()
    }

    fn refuse_unless_forced(&self, path: &Path) -> Result<()> {
        ensure!(
            self.options.replace == Replace::Anything,
            Invalid + ReplaceOutput,
            "{} already exists, and came from another input or other settings, or has been changed since",
            path.display()
        );
        Ok(())
    }

    fn states(
        &self,
        writer: &Writer<'_>,
        plan: &Plan,
        paths: &[PathBuf],
        request_digest: &dyn Fn() -> Result<u64>,
    ) -> Result<Vec<FileState>> {
        let options = self.options;
        let resumes_shards = options.resume && !options.method.journal;
        let may_be_kept = self.may_be_kept(paths);
        let is_kept = if !may_be_kept {
            false
        } else if options.method.calibrates() {
            // Its bytes take hours and differ between devices, so the file records what it was made from.
            plan.describes(&Model::open(&paths[0])?)
        } else {
            self.is_calibrated_twin(plan, &paths[0], request_digest)? || writer.is_written(plan, paths)?
        };
        if may_be_kept && !is_kept && !resumes_shards {
            self.refuse_unless_forced(&paths[0])?;
        }
        let set = if resumes_shards && !is_kept { Some(writer.set_digest(plan)?) } else { None };
        let (mut states, mut stale) = (Vec::new(), Vec::new());
        for (file, path) in paths.iter().enumerate() {
            let state = if options.only_shard.is_some_and(|only| only != file + 1) {
                FileState::Skipped
            } else if is_kept || set.map_or(Ok(false), |set| writer.is_finished(path, plan, set, file))? {
                FileState::Kept
            } else {
                if resumes_shards && path.exists() {
                    stale.push(path.to_string_lossy());
                }
                let quantizes = plan.tensors.iter().any(|tensor| tensor.to.is_quantized());
                FileState::Written(self.model(path, quantizes)?)
            };
            states.push(state);
        }
        if !stale.is_empty() {
            let stale = listing(stale, 3);
            self.monitor.warn(&format!("{stale} came from another input or plan, and will be written again"));
        }
        Ok(states)
    }

    /// Whether the file is this very output but for having been calibrated, in a run that asks for no importance. A
    /// publisher calibrates the small files of a ladder, and then fills in the rest.
    fn is_calibrated_twin(&self, plan: &Plan, path: &Path, request_digest: &dyn Fn() -> Result<u64>) -> Result<bool> {
        if !matches!(self.options.method.importance, ImportanceSource::Estimate) || plan.preset.is_none() {
            return Ok(false);
        }
        let Some(recorded) = Model::open(path)?.metadata().get(Digests::KEYS[0]).cloned() else { return Ok(false) };
        let is_twin = Digests { request: request_digest()?, calibration: 0 }.values(plan.preset)[0] == recorded;
        if is_twin {
            self.monitor.note(&format!("{} is kept: it was calibrated, from the same input", path.display()));
        }
        Ok(is_twin)
    }

    fn model(&self, path: &Path, quantizes: bool) -> Result<Target> {
        let options = self.options;
        refuse_twice(path, options.other_outputs())?;
        let replaces = match options.replace {
            // A dry run replaces nothing, so an existing output does not stop it.
            _ if options.dry_run => true,
            Replace::Anything => true,
            Replace::AllButOriginals => !(quantizes && is_original(path)),
            Replace::Nothing => options.resume && is_our_shard(path),
        };
        Ok(Target::new(path, self.inputs, replaces)?)
    }
}

fn paths_of(plan: &Plan, name: &OutputName) -> Vec<PathBuf> {
    let path = name.with_type(plan.commonest_type());
    if plan.files[0].is_shard() { shards::paths(&path, plan.files.len()) } else { vec![path] }
}

/// A dry run keeps none.
pub fn journal(options: &QuantizeOptions, name: &OutputName) -> Result<Option<Journal>> {
    if !options.method.journal || options.dry_run {
        return Ok(None);
    }
    Journal::new(&name.path, options.resume, options.replace != Replace::Nothing).map(Some)
}

/// Whether it is a model in floats or an importance matrix, which a quantized model can only be replacing by mistake.
fn is_original(path: &Path) -> bool {
    let in_floats = |model: Model| model.tensors().iter().all(|tensor| !tensor.format().is_quantized());
    Model::open(path).is_ok_and(in_floats)
}

/// It may be cut short, or of another run.
fn is_our_shard(path: &Path) -> bool {
    Inventory::keys_of_file(path).is_some_and(|keys| keys.get(shards::DIGEST_KEY).is_some())
}

fn refuse_twice<'a>(path: &Path, mut others: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    ensure!(others.all(|other| !is_same_place(path, other)), Invalid, "{} is named for two outputs", path.display());
    Ok(())
}
